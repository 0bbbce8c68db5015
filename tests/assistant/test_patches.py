import pytest

from replaytrace.assistant.patches import Patch, PatchLimits, PatchRefused, read_function, read_patch
from replaytrace.assistant.sources import Sources
from replaytrace.masking import Masker

FILES = {
    "/p/shop/cart.py": b"def f(x):\n    x += 1\n    assert x\n    return x\n\n\ndef g(x):\n    x += 1\n    return x",
    "/p/tests/test_cart.py": b"def test_f():\n    expected = 2\n",
    "/p/prix é.py": "# coding: latin-1\r\npassword = 'hunter-22'\r\nprix = 'é'\r\n".encode("latin-1"),
}
SOURCES = Sources(FILES, FILES.__getitem__, "/p")


def patch(body: str, name: str = "b/shop/cart.py", **limits: int) -> Patch:
    return read_patch(f"--- {name}\n+++ {name}\n{body}", SOURCES, Masker().text, PatchLimits(**limits))


@pytest.mark.parametrize("name", ["b/shop/cart.py", "shop/cart.py", "cart.py", "/p/shop/cart.py"])
def test_a_hunk_is_placed_by_its_text_and_the_diff_is_made_exact(name: str) -> None:
    assert patch("@@ -1,9 +1,1 @@\n def g(x):\n-    x += 1\n+    x += 2\n", name).diff == (
        "--- a/shop/cart.py\n+++ b/shop/cart.py\n@@ -5,5 +5,5 @@\n \n \n def g(x):\n-    x += 1\n+    x += 2\n"
        "     return x\n\\ No newline at end of file\n"
    )


@pytest.mark.parametrize(("stated", "line"), [(1, 2), (9, 8)])
def test_of_two_places_the_nearer_is_taken(stated: int, line: int) -> None:
    assert patch(f"@@ -{stated} +{stated} @@\n-    x += 1\n+    x += 2\n").edits[0].touched() == [line]


def test_encoding_line_ends_and_masked_context_survive() -> None:
    made = patch("@@\n password = '<secret>'\n-prix = 'é'\n+prix = 'è'\n", "prix é.py")
    assert made.sources == {"/p/prix é.py": FILES["/p/prix é.py"].replace(b"\xe9", b"\xe8")}


@pytest.mark.parametrize(
    ("body", "name", "reason"),
    [
        ("@@\n-    x += 1\n+    x += 2\n", "cart.py", "fits 2 places"),
        ("@@\n-    x += 3\n+    x += 2\n", "cart.py", "has no line '    x \\+= 3'. The nearest"),
        ("@@ -2\n-    x += 1\n+    x +=\n", "cart.py", "not valid Python"),
        ("@@ -2\n-    x += 1\n+    x += 1  # fixed\n", "cart.py", "as it is"),
        ("@@\n-    assert x\n", "cart.py", "an assertion"),
        ("@@\n def g(x):\n" + "+    x += 5\n" * 26, "cart.py", "26 lines, and the limit is 25"),
        ("@@\n-    expected = 2\n+    expected = 3\n", "tests/test_cart.py", "test code"),
        ("@@\n-x\n+y\n", "../../elsewhere.py", "has no file"),
        ("@@\n-password = '<secret>'\n+password = '<secret>' * 2\n", "prix é.py", "would write <secret>"),
        (
            "@@\n def g(x):\n+    x = 1\n--- prix é.py\n+++ prix é.py\n@@\n-prix = 'é'\n+prix = 1\n",
            "cart.py",
            "2 files",
        ),
        ("no hunk", "cart.py", "no unified diff"),
    ],
)
def test_a_bad_patch_is_refused_with_its_reason(body: str, name: str, reason: str) -> None:
    with pytest.raises(PatchRefused, match=reason):
        patch(body, name)


def test_the_limits_can_be_raised() -> None:
    assert len(patch("@@\n def g(x):\n" + "+    x += 5\n" * 26, lines=26).edits[0].new.lines) == 35
    assert "assert" not in patch("@@\n-    assert x\n", tests=True).edits[0].new.data.decode()


def test_a_repeat_is_known_through_comments_and_layout() -> None:
    first, same, other = (patch(f"@@ -2\n-    x += 1\n+    {new}\n") for new in ("x += 2", "x+=(2)  # again", "x += 3"))
    assert first.fingerprint == same.fingerprint != other.fingerprint


def test_a_rewritten_function_becomes_a_diff() -> None:
    made = read_function("def g(x):\n    x += 2\n    return x\n\nprint(g(1))\n", SOURCES, str, PatchLimits())
    assert made.edits[0].touched() == [8]


def test_a_rewritten_method_is_found_by_its_class_and_keeps_its_secret() -> None:
    code = "class A:\n    def go(self):\n        password = 'hunter-22'\n        return 1\n"
    code += "class B:\n    def go(self): ...\n"
    sources, mask = Sources(["/p/m.py"], lambda path: code.encode(), "/p"), Masker().text
    rewritten = mask(code.replace("return 1", "return 2"))
    assert read_function(rewritten, sources, mask, PatchLimits()).sources == {
        "/p/m.py": code.replace("return 1", "return 2").encode()
    }
    with pytest.raises(PatchRefused, match="2 recorded functions are named go"):
        read_function("def go(self):\n    return 2\n", sources, mask, PatchLimits())
