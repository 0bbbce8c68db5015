from rota import on_call


def test_first_engineer_who_is_here_is_on_call():
    assert on_call(["backend", "database", "frontend"], away=["backend"]) == "database"
