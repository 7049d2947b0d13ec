//! Asking the agent for a commit message and for a pull request's title and body, and reading its
//! answer.

use berth_work::Pending;
use serde_json::Value;

const MAX_MESSAGE: usize = 8000;

/// What the agent did not write is made from the commits and the files.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Description {
    pub(super) commit_message: Option<String>,
    pub(super) title: Option<String>,
    pub(super) body: Option<String>,
}

/// `last_error` is what went wrong with the last attempt, which may have been its message.
pub(super) fn question(pending: &Pending, notices: &[String], last_error: Option<&str>) -> String {
    let section = |title: &str, text: &str| match text.trim() {
        "" => String::new(),
        text => format!("\n{title}:\n<data>\n{text}\n</data>\n"),
    };
    let sections = [
        section("Uncommitted changes, which the commit will hold", &pending.uncommitted),
        section("Commits that the branch already has", &pending.commits.join("\n")),
        section(
            "Recent commits of this repository, whose style to follow",
            &pending.examples.join("\n"),
        ),
        section(
            "The repository's pull request template",
            pending.template.as_deref().unwrap_or_default(),
        ),
        section(
            "Notices. Do not mention a file that they name as left out or held back",
            &notices.join("\n"),
        ),
        section("Why the last attempt was refused", last_error.unwrap_or_default()),
    ];
    format!(
        "Your work in {} is about to be committed, pushed and proposed in a pull request. \
         Describe it for a reviewer who has not seen this conversation. Answer with one JSON \
         object and nothing else. It has three strings:\n- \"commit_message\": for the \
         uncommitted changes only. A subject of at most 72 characters, and if it helps a blank \
         line and a body that says why. Follow any rules that the repository has for messages.\n- \
         \"title\": one line, for the whole branch.\n- \"body\": Markdown, for the whole branch \
         as it is now: what changed, why, and how it was tested. If there is a template, fill it \
         in and keep its headings. Claim only tests that were run, and include no secret.\n{}",
        pending.directory,
        sections.concat()
    )
}

impl Description {
    /// The object may stand in a code fence, or after a remark.
    pub(super) fn parse(answer: &str) -> Self {
        let object_at = |(at, _): (usize, &str)| {
            let value: Value =
                serde_json::Deserializer::from_str(&answer[at..]).into_iter().next()?.ok()?;
            value["title"].is_string().then_some(value)
        };
        let object = answer.match_indices('{').take(20).find_map(object_at).unwrap_or_default();
        let text = |key: &str| {
            Some(object[key].as_str()?.replace('\0', "").trim().to_owned())
                .filter(|it| !it.is_empty())
        };
        Self {
            commit_message: text("commit_message")
                .map(|message| format!("{message:.MAX_MESSAGE$}\n")),
            title: text("title").and_then(|title| title.lines().next().map(str::to_owned)),
            body: text("body"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_found_in_its_wrapping() {
        let answer = "Here is {it}:\n```json\n{\"commit_message\": \" \", \"title\": \
                      \"One\\nTwo\", \"body\": \"a {b}\"}\n```";
        let found = Description {
            commit_message: None,
            title: Some("One".into()),
            body: Some("a {b}".into()),
        };
        assert_eq!(Description::parse(answer), found);
        assert_eq!(Description::parse("I cannot say. {\"title\": 3}"), Description::default());
    }
}
