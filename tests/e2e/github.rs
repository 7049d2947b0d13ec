//! The real `gh`, against a mock of GitHub's API.

use std::process::Command;

use crate::bed::{Bed, GIT_TOKEN, Remote, Turn, run_ok, with_berth};

/// A session with gh on `acme/private`. The token also opens `acme/private-other`.
fn session_on(bed: &Bed, host: &str) -> Turn {
    let remote = Remote::new(bed, &format!("{host}/acme/private"), "main");
    remote.commit(&[("file", "one")]);
    ["acme/private", "acme/private-other"]
        .into_iter()
        .for_each(|name| bed.web().github().graph.add_repository(name));
    bed.berth_with_input(&format!("git connect {host}"), GIT_TOKEN).ok();
    bed.environment("--network custom --allow mirror.test", &bed.offer_program("gh"));
    bed.write("build/1_Test.txt", "2026-01-01T00:00:00Z the walrus test failed\n");
    run_ok(
        Command::new("python3")
            .args(["-m", "zipfile", "-c", "mirror/logs.zip", "build"])
            .current_dir(&bed.scratch),
    );
    let session = bed.shell(
        &format!("-e e --repo {}", remote.url),
        "git commit -q --allow-empty -m work && git push -q",
    );
    session.ok();
    session
}

fn assert_gh_commands_work(bed: &Bed, host: &str) {
    let session = session_on(bed, host);
    let mut failures = Vec::new();
    for (command, expected) in [
        (
            "gh pr create --title 'Mend it' --body 'Mends \"it\"' --label bug --assignee octo \
             --reviewer octo",
            "/pull/3",
        ),
        ("gh pr view", "Mends \"it\""),
        ("gh pr comment --body 'a remark'", "/pull/"),
        ("gh pr review --comment --body 'a review'", ""),
        ("gh pr review --request-changes --body 'a change'", ""),
        ("! gh pr review --approve", "may not approve"),
        ("! gh api repos/{owner}/{repo}/pulls/3/reviews -f event=APPROVE", "may not approve"),
        ("gh pr view 3 --comments", "a review"),
        (
            "gh pr view 3 --json $(gh pr view --json 2>&1 | tail -n +2 | xargs | tr ' ' ,)",
            "a remark",
        ),
        ("gh pr checks || true", "build\tfail"),
        ("gh pr list", "Mend it"),
        ("gh pr list --search 'mend OR fix' --author octo", "Mend it"),
        ("gh pr status", "Mend it"),
        ("gh pr edit --title 'Mend it well' --remove-label bug --add-assignee octo", "/pull/3"),
        ("gh pr ready --undo && gh pr close 3 && gh pr reopen 3", "Reopened"),
        ("gh run view 7 --log-failed", "the walrus test failed"),
        (
            "gh issue create --title 'It leaks' --body 'Badly' --label bug --assignee octo",
            "/issues/4",
        ),
        ("gh issue comment 4 --body 'me too' && gh issue view 4 --comments", "me too"),
        (
            "gh issue view 4 --json $(gh issue view --json 2>&1 | tail -n +2 | xargs | tr ' ' ,)",
            "Badly",
        ),
        ("gh issue edit 4 --title 'It drips' --add-label bug && gh issue view 4", "It drips"),
        (
            "gh issue list && gh issue list --search drips --label bug && gh issue status",
            "It drips",
        ),
        (
            "gh issue close 4 --reason completed && gh issue reopen 4 && gh issue lock 4 && gh \
             issue pin 4",
            "Reopened",
        ),
    ] {
        let turn = bed.send(&session, command);
        if turn.exit_code != Some(0) || !turn.output.contains(expected) {
            failures.push(format!("{command}\n{}", turn.output));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(bed.web().github().graph.all("PullRequest")[0]["title"], "Mend it well");
    assert_eq!(bed.web().github().graph.all("PullRequestReview").len(), 2);
}

#[test]
fn gh_works_on_github_com() {
    with_berth(|bed| assert_gh_commands_work(bed, "github.com"));
}

#[test]
fn gh_works_on_github_enterprise() {
    with_berth(|bed| assert_gh_commands_work(bed, "git.test"));
}

#[test]
fn gh_can_neither_merge_nor_reach_another_repository() {
    with_berth(|bed| {
        let session = session_on(bed, "github.com");
        bed.send(&session, "gh pr create --fill").ok();
        let comment = |id: &str| {
            format!(
                r#"gh api graphql -f query='mutation {{ addComment(input: {{subjectId: "{id}", body: "x"}}) {{ clientMutationId }} }}'"#
            )
        };
        for command in [
            "gh pr merge --merge",
            "gh pr merge --merge --auto",
            "gh issue delete 1 --yes",
            "gh issue view 1 --repo acme/private-other",
            "gh issue list --search 'repo:acme/private-other'",
            r#"gh api graphql -f query='{ node(id: "acme/private-other/1") { ... on Issue { title } } }'"#,
            &comment("acme/private-other/1"),
            &format!("GH_TOKEN={GIT_TOKEN} {}", comment("acme/private-other/1")),
            &comment("no such id"),
        ] {
            let turn = bed.send(&session, command);
            assert!(
                turn.exit_code == Some(1) && turn.output.contains("GraphQL query is not enabled"),
                "{command}: {turn:?}"
            );
            assert!(!turn.output.contains("The first of"));
        }
        assert!(bed.web().github().graph.all("IssueComment").is_empty());
        assert!(
            !bed.web()
                .requests("api.github.com")
                .iter()
                .any(|recorded| recorded.json()["query"].to_string().contains("mergePull"))
        );
        bed.send(&session, &comment("acme/private/1")).ok();
    });
}
