"""The workflows' scripts, run against fakes of the programs that they call."""

import json
import os
import subprocess

import pytest
import yaml

from lab.layout import CHECKOUT
from lab.supplies import cache, tools

GITHUB = CHECKOUT / ".github"
WORKFLOWS = sorted(GITHUB.glob("workflows/*.yml"))
SET_UP = {
    "GITHUB_REPOSITORY": "us/infra",
    "GITHUB_ACTOR": "someone",
    "GITHUB_REF": "refs/heads/main",
    "GITHUB_SERVER_URL": "https://example.invalid",
    "GITHUB_RUN_ID": "5",
    "HEAD_REPOSITORY": "us/infra",
    "PULUMI_BACKEND_URL": "https://example.invalid",
    "AWS_ROLE": "arn:role",
    "STERNPOST_RUNNER": "inside",
    "STACK": "dev",
    "PULL_REQUEST": "7",
    "COMMIT": "abc",
}


class Runner:
    def __init__(self, folder):
        self.folder = folder
        (folder / "Pulumi.yaml").touch()
        (folder / "Pulumi.dev.yaml").write_text("config:\n  # aws:region: none\n")
        (folder / "Pulumi.prod.eu.yaml").write_text("config:\n  aws:region: eu-west-1\n")
        self.fake("gh", status=1)

    def fake(self, program, output="", status=0):
        (self.folder / f"{program}.out").write_text(output)
        script = f'#!/bin/sh\necho "{program} $*" >>calls\ncat {program}.out\nexit {status}\n'
        (self.folder / program).write_text(script)
        (self.folder / program).chmod(0o755)

    def run(self, script, *arguments, **changes):
        path = f"{self.folder}:{cache.conda('jq', 'jq') / 'bin'}:{os.defpath}"
        files = {"GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary", "RUNNER_TEMP": "."}
        env = SET_UP | files | changes | {"PATH": path}
        return subprocess.run([GITHUB / "scripts" / script, *arguments], cwd=self.folder, env=env).returncode

    def read(self, name):
        return (self.folder / name).read_text()

    def stacks(self, workflow, **changes):
        assert self.run("stacks.sh", workflow, **changes) == 0
        return json.loads(self.read("output").removeprefix("stacks="))


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


def pages(*documents):
    return "".join(map(json.dumps, documents))


def comment(number, author, stack):
    return {"id": number, "user": {"login": author}, "body": f"<!-- sternpost:{stack} -->\nold"}


def test_no_workflow_gives_a_fork_secrets_or_pastes_text_into_a_shell():
    assert len(WORKFLOWS) == 5
    for path in WORKFLOWS:
        workflow = yaml.load(path.read_text(), yaml.BaseLoader)
        assert not {"pull_request_target", "workflow_run"} & set(
            yaml.dump(workflow["on"]).replace(":", "").split()
        )
        assert workflow["permissions"] == {"contents": "read"}
        for job in workflow["jobs"].values():
            assert not any("${{" in step.get("run", "") for step in job["steps"])
            if "secrets." in json.dumps(job):
                assert "stacks" in job["needs"] and "environment" in job


def test_the_drills_and_the_faults_run_on_a_schedule_once_they_are_asked_for():
    workflow = yaml.load((GITHUB / "workflows/drills.yml").read_text(), yaml.BaseLoader)
    assert workflow["on"].keys() == {"schedule", "workflow_dispatch"}
    jobs = workflow["jobs"]
    assert jobs["not-set-up"]["if"] == "vars.STERNPOST_DRILLS != 'true'"
    for target in ("drills", "faults"):
        job = jobs[target]
        assert (job["if"], job["runs-on"]) == ("vars.STERNPOST_DRILLS == 'true'", "ubuntu-latest")
        assert int(job["timeout-minutes"]) < 360 and "needs" not in job
        assert f"make {target}" in job["steps"][-1]["run"]
    assert "STERNPOST_DRILLS" in (CHECKOUT / "docs/pull-requests.md").read_text()


@pytest.mark.tools
class TestScripts:
    def test_actionlint_and_shellcheck_find_nothing(self):
        shellcheck = tools.program("shellcheck")
        subprocess.run([tools.program("actionlint"), f"-shellcheck={shellcheck}", *WORKFLOWS], check=True)
        subprocess.run([shellcheck, *GITHUB.glob("scripts/*.sh")], check=True)

    @pytest.mark.parametrize("workflow", ["preview", "nightly"])
    def test_every_stack_file_is_found(self, runner, workflow):
        (runner.folder / "Pulumi.$(touch x).yaml").touch()
        assert runner.stacks(workflow) == ["dev", "prod.eu"]
        assert "its name may hold only" in runner.read("summary")

    @pytest.mark.parametrize(
        ("workflow", "changes", "why"),
        [
            *(
                (one, {"PULUMI_BACKEND_URL": ""}, "PULUMI_BACKEND_URL")
                for one in ("preview", "up", "nightly")
            ),
            ("preview", {"HEAD_REPOSITORY": "them/infra"}, "fork"),
            ("preview", {"HEAD_REPOSITORY": ""}, "fork"),
            ("preview", {"GITHUB_ACTOR": "dependabot[bot]"}, "Dependabot"),
            ("preview", {"AWS_ROLE": "", "PULUMI_BACKEND_URL": "s3://state"}, "AWS_ROLE"),
            ("up", {"STERNPOST_RUNNER": ""}, "STERNPOST_RUNNER"),
            ("up", {"GITHUB_REF": "refs/heads/try"}, "only main"),
        ],
    )
    def test_nothing_is_done_and_it_says_why(self, runner, workflow, changes, why):
        assert runner.stacks(workflow, **changes) == []
        assert why in runner.read("summary")

    def test_existing_hosts_need_no_aws_role(self, runner):
        assert runner.stacks("preview", AWS_ROLE="") == ["dev"]

    def test_only_a_stack_that_needs_approval_is_deployed(self, runner):
        (runner.folder / "Pulumi.new.yaml").touch()
        timer = {"name": "dev", "protection_rules": [{"type": "wait_timer"}]}
        reviewed = {"name": "prod.eu", "protection_rules": [{"type": "required_reviewers"}]}
        runner.fake("gh", pages({"environments": [timer]}, {"environments": [reviewed]}))
        assert runner.stacks("up") == ["prod.eu"]
        assert runner.read("summary").count("required reviewers") == 2

    def test_a_failing_api_is_not_taken_for_an_answer(self, runner):
        assert runner.run("stacks.sh", "up") != 0
        assert runner.run("comment.sh") != 0
        assert "--method" not in runner.read("calls")

    @pytest.mark.parametrize(("pulumi", "report"), [(0, 0), (1, 0), (0, 1)])
    def test_the_report_is_kept_whatever_fails(self, runner, pulumi, report):
        runner.fake("pulumi", "{}", pulumi)
        runner.fake("sternpost", "verdict", report)
        assert runner.run("preview.sh", "--refresh") == pulumi | report
        assert runner.read("report.md") == runner.read("summary") == "verdict"
        assert "--show-sames --non-interactive --stack dev --refresh" in runner.read("calls")

    def test_a_destructive_report_fails_the_preview(self, runner):
        runner.fake("sternpost", "verdict", 1)
        assert runner.run("preview.sh") == 1
        assert runner.read("calls") == "sternpost report --stack=dev\n"
        assert runner.read("report.md") == "verdict"

    @pytest.mark.parametrize(
        ("second_page", "call"),
        [
            ([], "POST repos/us/infra/issues/7/comments"),
            ([comment(3, "github-actions[bot]", "dev")], "PATCH repos/us/infra/issues/comments/3"),
        ],
    )
    def test_a_stack_has_one_comment(self, runner, second_page, call):
        others = [comment(1, "someone", "dev"), comment(2, "github-actions[bot]", "dev2")]
        runner.fake("gh", pages(others, second_page))
        (runner.folder / "report.md").write_text("$(verdict) %s")
        assert runner.run("comment.sh") == 0
        assert runner.read("calls").splitlines()[1:] == [
            f"gh api --silent --method {call} --field body=@./comment.md"
        ]
        assert runner.read("comment.md") == "<!-- sternpost:dev -->\n**dev** at abc\n\n$(verdict) %s"

    def test_no_report_replaces_the_last_verdict(self, runner):
        runner.fake("gh", pages([comment(3, "github-actions[bot]", "dev")]))
        assert runner.run("comment.sh") == 0
        assert "PATCH" in runner.read("calls") and "Preview failed" in runner.read("comment.md")

    def test_status_fails_when_someone_is_needed(self, runner):
        runner.fake("sternpost", "Someone is needed", 1)
        assert runner.run("status.sh") == 1
        assert "    Someone is needed" in runner.read("summary")

    def test_status_says_when_it_cannot_reach_the_hosts(self, runner):
        runner.fake("sternpost", status=1)
        assert runner.run("status.sh", STERNPOST_RUNNER="") == 0
        assert "were not asked" in runner.read("summary")
