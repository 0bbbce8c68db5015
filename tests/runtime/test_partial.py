def test_parts_of_a_process_can_be_browsed_but_not_replayed(ws):
    ws.write(
        "app.py",
        """
        import threading
        import replaytrace

        def double(n):
            twice = n * 2
            return twice

        def serve(path, count):
            with replaytrace.record(path):
                total = 0
                for n in range(count):
                    total += double(n)
                thread = threading.Thread(target=double, args=(50,))
                thread.start()
                thread.join()
                assert total < 10, total
            return double(1000)

        double(7)
        serve("first", 3)
        try:
            serve("second", 5)
        except AssertionError:
            print("went on")
        """,
    )
    assert ws.python("app.py").stdout == "went on\n"
    assert [change["value"] for change in ws.json("history", "first", "twice")["changes"]] == ["0", "2", "4", "100"]
    assert ws.json("show", "first")["complete"]
    assert ws.json("show", "second", "--at", "failure")["locals"]["total"] == "20"
    assert "total += double(n)" in ws.run("show", "second", "--at", "app.py:12@2").stdout
    assert "browsed but not replayed" in ws.run("replay", "second", code=2).stderr


def test_nothing_offers_to_replay_a_part(ws):
    ws.write("app.py", "import replaytrace\nwith replaytrace.record('part'):\n    total = 1\n")
    ws.python("app.py")
    summary = ws.run("show", "part").stdout
    assert "cannot be replayed" in summary and "replaytrace replay" not in summary
    assert "only a part" in ws.run("export", "part", "-o", "test_part.py", code=2).stderr
    assert not list(ws.root.glob("test_part.*"))


def test_a_part_is_refused_where_the_whole_is_recorded(ws):
    ws.write("app.py", "import replaytrace\nwith replaytrace.record():\n    pass\n")
    assert "being recorded already" in ws.run("record", "app.py", code=1).stderr
