//! The status line that shows what a turn is doing while it prints nothing, and for how long.

use std::time::{Duration, Instant};

use berth_protocol::event::Event;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::{self, sanitize};
use crate::view::tool_summary;

#[derive(Default)]
pub(super) struct Activity {
    /// When the running turn began.
    turn: Option<Instant>,
    /// The tool calls that have no result yet: each one's id, description and start.
    tools: Vec<(String, String, Instant)>,
    spinner: Option<ProgressBar>,
}

impl Activity {
    /// Tracks the running turn and tools. `at` is when the event happened.
    pub(super) fn observe(&mut self, event: &Event, at: Instant) {
        match event {
            Event::TurnStarted { .. } | Event::BackgroundStarted => self.turn = Some(at),
            Event::ToolUse { id, tool, input, .. } => self.tools.push((
                id.clone(),
                format!("{} {}", sanitize(tool), tool_summary(input)),
                at,
            )),
            Event::ToolResult { id, .. } => self.tools.retain(|(running, ..)| running != id),
            Event::TurnFinished(_) | Event::TurnLost { .. } | Event::BackgroundFinished => {
                self.turn = None;
                self.tools.clear();
                self.hide();
            }
            _ => {}
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.turn.is_some()
    }

    fn describe(&self, now: Instant) -> Option<String> {
        let (what, since) =
            self.tools.last().map_or(("Working", self.turn?), |(_, what, since)| (what, *since));
        Some(format!("{} · {what}", output::seconds(now.duration_since(since).as_secs())))
    }

    /// Draws the next frame.
    pub(super) fn tick(&mut self) {
        let Some(text) = self.describe(Instant::now()) else { return };
        let style = || {
            ProgressStyle::with_template("{spinner:.cyan} {wide_msg:.dim}")
                .expect("the template is valid")
        };
        let spinner =
            self.spinner.get_or_insert_with(|| ProgressBar::no_length().with_style(style()));
        spinner.set_message(text);
        spinner.tick();
    }

    /// How long to wait for the next frame. The first frame waits longer, so that the line does not
    /// flicker during steady output.
    pub(super) fn frame_delay(&self) -> Duration {
        Duration::from_millis(if self.spinner.is_some() { 100 } else { 500 })
    }

    pub(super) fn hide(&mut self) {
        self.spinner.take().inspect(ProgressBar::finish_and_clear);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_line_times_the_running_tool_and_otherwise_the_turn() {
        let (mut activity, start) = (Activity::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(activity.describe(start), None);
        activity.observe(&Event::TurnStarted { turn: 1 }, start);
        activity.observe(
            &Event::ToolUse {
                parent: None,
                id: "1".into(),
                tool: "Bash".into(),
                input: json!({"command": "make"}),
            },
            at(60),
        );
        assert_eq!(activity.describe(at(72)).unwrap(), "12 s · Bash make");
        activity.observe(
            &Event::ToolResult {
                id: "1".into(),
                text: String::new(),
                is_error: false,
                images: Vec::new(),
            },
            at(73),
        );
        assert_eq!(activity.describe(at(75)).unwrap(), "1 min 15 s · Working");
        activity.observe(&Event::TurnFinished(Default::default()), at(76));
        assert_eq!(activity.describe(at(77)), None);
    }
}
