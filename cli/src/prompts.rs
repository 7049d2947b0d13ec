//! Showing the agent's questions and permission requests, and turning typed lines into answers.

use std::collections::{BTreeMap, VecDeque};

use berth_protocol::event::Event;
use berth_protocol::session::{Answer, Prompt};
use serde::Deserialize;

use crate::output::{join, sanitize};

#[derive(Deserialize)]
struct Question {
    question: String,
    #[serde(default)]
    options: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    label: String,
    #[serde(default)]
    description: String,
}

/// The questions in a prompt. A permission request has none.
fn questions(prompt: &Prompt) -> Vec<Question> {
    let listed = (prompt.tool == "AskUserQuestion")
        .then(|| Vec::deserialize(&prompt.input["questions"]).ok());
    listed.flatten().unwrap_or_default()
}

impl Question {
    fn describe(&self) -> String {
        let options = self
            .options
            .iter()
            .zip(1..)
            .map(|(choice, n)| format!("\n  {n}. {}  {}", choice.label, choice.description));
        sanitize(&format!(
            "{}{}",
            self.question,
            options.map(|line| line.trim_end().to_owned()).collect::<String>()
        ))
    }

    /// Turns a reply of option numbers into those options' labels. Any other reply is used as
    /// typed.
    fn resolve(&self, reply: &str) -> String {
        let choose = |number: &str| {
            self.options
                .get(number.trim().parse::<usize>().ok()?.checked_sub(1)?)
                .map(|choice| &choice.label)
        };
        reply
            .split(',')
            .map(choose)
            .collect::<Option<Vec<_>>>()
            .map_or(reply.to_owned(), |labels| join(labels, ", "))
    }
}

/// Describes the prompt without shortening it, because the user approves exactly what they see.
pub(crate) fn describe(prompt: &Prompt) -> String {
    match &questions(prompt)[..] {
        [] => sanitize(&format!("The agent asks to use {}: {}", prompt.tool, prompt.input)),
        questions => {
            format!("The agent asks: {}", join(questions.iter().map(Question::describe), "\n"))
        }
    }
}

/// Builds an approval from one reply for each question. With the wrong number of replies, the error
/// is the number of questions.
pub(crate) fn approval(prompt: &Prompt, replies: &[String]) -> Result<Answer, usize> {
    let questions = questions(prompt);
    if replies.len() != questions.len() {
        return Err(questions.len());
    }
    let answers = questions
        .iter()
        .zip(replies)
        .map(|(asked, reply)| (asked.question.clone(), asked.resolve(reply)))
        .collect();
    Ok(Answer { request_id: prompt.request_id.clone(), allow: true, message: None, answers })
}

/// Builds a denial, with an optional message for the agent.
pub(crate) fn denial(prompt: &Prompt, message: Option<String>) -> Answer {
    Answer {
        request_id: prompt.request_id.clone(),
        allow: false,
        message,
        answers: BTreeMap::new(),
    }
}

/// The prompts that wait for an answer, and the replies typed so far to the first of them.
#[derive(Default)]
pub(crate) struct OpenPrompts {
    prompts: VecDeque<Prompt>,
    replies: Vec<String>,
}

impl OpenPrompts {
    /// Tracks the prompts that an event opens or closes.
    pub(crate) fn observe(&mut self, event: &Event) {
        match event {
            Event::Prompt(prompt) => self.prompts.push_back(prompt.clone()),
            Event::Answer(Answer { request_id, .. }) | Event::PromptWithdrawn { request_id } => {
                if self.prompts.front().is_some_and(|first| first.request_id == *request_id) {
                    self.replies.clear();
                }
                self.prompts.retain(|prompt| prompt.request_id != *request_id);
            }
            _ => {}
        }
    }

    /// The text to show before the user's next line, if a prompt is waiting.
    pub(crate) fn input_prompt(&self) -> Option<String> {
        let prompt = self.prompts.front()?;
        Some(sanitize(&match questions(prompt).get(self.replies.len()) {
            Some(asked) => format!("{} [a number, or your own words] ", asked.question),
            None => format!("Allow {}? [y, n, or what to do instead] ", prompt.tool),
        }))
    }

    /// Takes a typed line, and returns the answer once it is complete.
    pub(crate) fn take_line(&mut self, line: &str) -> Option<Answer> {
        let (prompt, line) = (self.prompts.front()?, line.trim());
        let answer = match line.to_lowercase().as_str() {
            "" => return None,
            _ if !questions(prompt).is_empty() => {
                self.replies.push(line.to_owned());
                approval(prompt, &self.replies).ok()?
            }
            "y" | "yes" => approval(prompt, &[]).ok()?,
            "n" | "no" => denial(prompt, None),
            _ => denial(prompt, Some(line.to_owned())),
        };
        self.observe(&Event::Answer(answer.clone()));
        Some(answer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lines_answer_the_prompts_in_order() {
        let options = json!([{"label": "Red"}, {"label": "Blue"}]);
        let question = |text: &str| json!({"question": text, "options": options});
        let input = json!({"questions": [question("Colour?"), question("Count?")]});
        let mut open = OpenPrompts::default();
        open.observe(&Event::Prompt(Prompt {
            request_id: "1".into(),
            tool: "AskUserQuestion".into(),
            input,
        }));
        open.observe(&Event::Prompt(Prompt {
            request_id: "2".into(),
            tool: "WebFetch".into(),
            input: json!({}),
        }));

        assert_eq!(open.take_line("2, 1"), None);
        assert_eq!(
            json!(open.take_line("7").unwrap().answers),
            json!({"Colour?": "Blue, Red", "Count?": "7"})
        );
        assert_eq!(open.take_line(""), None);
        let refused = open.take_line("yes, but use curl").unwrap();
        assert_eq!((refused.request_id.as_str(), refused.allow), ("2", false));
        assert_eq!(open.input_prompt(), None);
    }
}
