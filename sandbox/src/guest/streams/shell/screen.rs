//! What a shell's terminal shows, kept so that it can be drawn for a client that joins.

use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};

use berth_protocol::tunnel::exec::Size;
use vt100::Parser;
use vt100::capture::BasicFormattedCaptureRange;

/// How many lines above the screen are kept. A character takes 32 bytes.
const HISTORY_LINES: usize = 1000;

const ENTER_ALTERNATE: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE: &str = "\x1b[?1049l";

/// Undoes what a program may have set in the client's terminal: a scrolling region, a character
/// set, colours and mouse reports. It ends on a new last line, so that what the client showed
/// scrolls away and is not erased.
const PREPARE: &str = "\x1b[r\x1b(B\x1b[m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[999H\r\n";

pub(super) struct Screen(Parser);

fn rows_and_columns(size: Size) -> (NonZeroU16, NonZeroU16) {
    let Size { columns, rows } = size.usable();
    let positive = |count| NonZeroU16::new(count).unwrap_or(NonZeroU16::MIN);
    (positive(rows), positive(columns))
}

impl Screen {
    pub(super) fn new(size: Size) -> Self {
        let (rows, columns) = rows_and_columns(size);
        Self(Parser::new(rows, columns, HISTORY_LINES))
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.change(|parser| parser.process(bytes));
    }

    pub(super) fn resize(&mut self, size: Size) {
        let (rows, columns) = rows_and_columns(size);
        self.change(|parser| {
            let is_narrower = columns < parser.screen().size().1;
            match is_narrower.then(|| replay(parser.screen())).flatten() {
                // The library would cut off the ends of the lines.
                Some(output) => {
                    let mut wrapped = Parser::new(rows, columns, HISTORY_LINES);
                    wrapped.process(output.as_bytes());
                    *parser.screen_mut() = wrapped.screen().clone();
                }
                None => parser.set_size(rows, columns),
            }
        });
    }

    /// A program can write anything. If that trips the parser, only the picture is lost, and not
    /// the shell.
    fn change(&mut self, change: impl FnOnce(&mut Parser)) {
        if catch_unwind(AssertUnwindSafe(|| change(&mut self.0))).is_err() {
            let (rows, columns) = self.0.screen().size();
            self.0 = Parser::new(rows, columns, HISTORY_LINES);
        }
    }

    pub(super) fn has_full_screen_program(&self) -> bool {
        self.0.screen().alternate_screen()
    }

    /// The output that gives a terminal of the same size this history, screen, cursor and modes.
    pub(super) fn draw(&self) -> String {
        let shown = self.0.screen();
        let mut drawing = format!("{LEAVE_ALTERNATE}{PREPARE}");
        if shown.alternate_screen() {
            // The shell's own screen must be there when the program exits.
            let mut behind = Parser::default();
            *behind.screen_mut() = shown.clone();
            behind.process(LEAVE_ALTERNATE.as_bytes());
            drawing += &draw_with_history(behind.screen());
            drawing += ENTER_ALTERNATE;
            drawing += &shown.contents_formatted();
        } else {
            drawing += &draw_with_history(shown);
        }
        drawing + &shown.input_mode_formatted()
    }
}

/// The output that wrote a screen's lines, for a terminal of any width. `None` if a program has
/// drawn below the cursor or on the alternate screen, since such a program draws itself again.
fn replay(screen: &vt100::Screen) -> Option<String> {
    let ((rows, columns), (row, column)) = (screen.size(), screen.cursor_position());
    let mut below = screen.rows(0, columns.get()).skip(usize::from(row) + 1);
    if screen.alternate_screen() || below.any(|line| !line.is_empty()) {
        return None;
    }
    let is_written = |at: &u16| screen.cell(row, *at).is_some_and(vt100::Cell::has_contents);
    let end = (0..columns.get()).rfind(is_written).map_or(0, |last| last + 1);
    let mut output = lines(screen) + "\r\n";
    output.truncate(output.rmatch_indices("\r\n").nth(usize::from(rows.get() - row) - 1)?.0);
    output += &"\x1b[D".repeat(end.saturating_sub(column).into());
    output += &"\x1b[C".repeat(column.saturating_sub(end).into());
    Some(output + &screen.attributes_formatted() + &screen.input_mode_formatted())
}

fn draw_with_history(screen: &vt100::Screen) -> String {
    lines(screen) + &screen.contents_formatted()
}

/// The history and the screen. A line that wraps has no line break.
fn lines(screen: &vt100::Screen) -> String {
    let mut lines = String::new();
    let mut state = Default::default();
    // Writing to a string cannot fail.
    let _ = screen
        .write_contents_formatted_basic(&mut lines, BasicFormattedCaptureRange::Full(&mut state));
    lines.replace('\n', "\r\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Size = Size { columns: 20, rows: 4 };

    fn showing(output: &str) -> Screen {
        let mut screen = Screen::new(SIZE);
        screen.write(output.as_bytes());
        screen
    }

    fn history(screen: &mut Screen) -> String {
        screen.0.screen_mut().set_scrollback(usize::MAX);
        screen.0.screen().contents()
    }

    #[test]
    fn a_drawing_has_the_screen_and_the_recent_history() {
        let lines: String = (1..=2000).map(|line| format!("\x1b[31m{line}\x1b[m 界\r\n")).collect();
        let original = showing(&format!("{lines}$ ls\x1b[D"));
        let mut copy = showing(&original.draw());
        assert_eq!(copy.0.screen().state_formatted(), original.0.screen().state_formatted());
        assert_eq!(history(&mut copy), "998 界\n999 界\n1000 界\n1001 界");
    }

    #[test]
    fn a_narrower_terminal_wraps_the_lines_and_loses_none_of_them() {
        let mut screen = showing("\x1b[?2004h\x1b[31m0123456789abcdef\x1b[m\r\n$ ls\x1b[D");
        screen.resize(Size { columns: 10, rows: 4 });
        let shown = screen.0.screen();
        assert_eq!(shown.contents(), "0123456789abcdef\n$ ls");
        assert_eq!((shown.cursor_position(), shown.bracketed_paste()), ((2, 3), true));
    }

    #[test]
    fn a_full_screen_program_is_drawn_over_the_shell_that_started_it() {
        let mut original = showing("$ vi\r\n\x1b[?1049h\x1b[?1h\x1b[?1002h\x1b[3;5Hediting");
        let mut copy = showing(&original.draw());
        assert!(copy.has_full_screen_program());
        for next in ["", "\x1b[?1049l$ "] {
            original.write(next.as_bytes());
            copy.write(next.as_bytes());
            assert_eq!(copy.0.screen().state_formatted(), original.0.screen().state_formatted());
        }
        assert_eq!(copy.0.screen().contents(), "$ vi\n$ ");
    }

    #[test]
    fn a_drawing_ends_a_program_that_the_client_last_saw_and_asks_no_old_question() {
        let drawing = showing("\x1b[6n\x1b]52;c;eA==\x07$ ").draw();
        assert!(!drawing.contains("[6n") && !drawing.contains("]52"), "{drawing:?}");
        let copy = showing(&format!("\x1b[?1049h\x1b[?1002h\x1b[2;3r{drawing}"));
        assert!(!copy.has_full_screen_program());
        assert_eq!(copy.0.screen().state_formatted(), showing("$ ").0.screen().state_formatted());
    }
}
