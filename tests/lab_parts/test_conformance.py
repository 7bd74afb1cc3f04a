from lab.conformance import outcomes


def spec(name, state):
    return {"ContainerHierarchyTexts": ["[sig-apps] Job"], "LeafNodeText": name, "State": state}


def test_only_a_pass_counts_as_one_and_a_test_that_never_started_as_not_run():
    states = {"a": "passed", "b": "failed", "c": "timedout", "d": "interrupted", "e": "skipped"}
    listed = [f"[sig-apps] Job {name} [Conformance]" for name in "abcdef"]
    specs = [spec(f"{name} [Serial] [Conformance]", state) for name, state in states.items()]
    assert [*outcomes(listed, specs).values()] == ["passed", *["failed"] * 3, *["not run"] * 2]
