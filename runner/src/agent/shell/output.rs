//! A shell turn's output as events: text for every reader, and the exact bytes where they are not
//! UTF-8.

use berth_protocol::Binary;
use berth_protocol::event::Event;

use crate::script::OutputDecoder;

#[derive(Default)]
pub(super) struct ShellOutput {
    decoder: OutputDecoder,
    /// The start of a character whose end has not come yet.
    incomplete: Vec<u8>,
    is_binary: bool,
}

impl ShellOutput {
    pub(super) fn event(&mut self, chunk: &[u8], is_last: bool) -> Option<Event> {
        let mut bytes = [&std::mem::take(&mut self.incomplete), chunk].concat();
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if !is_last && str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) {
            self.incomplete = bytes.split_off(bytes.len() - tail.len());
        }
        let is_text = str::from_utf8(&bytes).is_ok();
        self.is_binary |= !is_text || bytes.contains(&0);
        let kept = self.decoder.text(&bytes, is_last);
        let (text, bytes) = match self.decoder.is_truncated() {
            true => (kept, None),
            // The decoder may hold back invalid bytes, and each event's text must
            // match its own bytes.
            false => (
                String::from_utf8_lossy(&bytes).into_owned(),
                (!is_text).then(|| Binary(bytes.into())),
            ),
        };
        (!text.is_empty()).then_some(Event::Output { text, bytes })
    }

    /// Truncated text ends in a line that says so. In a binary file, nobody would see that line.
    pub(super) fn corruption(&self) -> Option<&'static str> {
        (self.is_binary && self.decoder.is_truncated()).then_some(
            "the binary output is incomplete, because a turn keeps only 256 MiB. Fetch it in \
             parts, such as with: berth send SESSION 'dd if=FILE bs=1M count=200 skip=0 \
             status=none'",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_arrives_however_the_output_is_split() {
        let input = [
            b"\xef\xbb\xbf",
            "é€😀".as_bytes(),
            b"\xff\0\xe2\x82a\xf0\x9f\xe2\xed\xa0\x80\xf0\x9f",
        ]
        .concat();
        for size in 1..=input.len() {
            let (mut output, mut all_text, mut all_bytes) =
                (ShellOutput::default(), String::new(), Vec::new());
            for (chunk, is_last) in
                input.chunks(size).map(|chunk| (chunk, false)).chain([(&[][..], true)])
            {
                if let Some(Event::Output { text, bytes }) = output.event(chunk, is_last) {
                    all_bytes.extend_from_slice(
                        bytes.as_ref().map_or(text.as_bytes(), |bytes| &bytes.0),
                    );
                    all_text += &text;
                }
            }
            assert_eq!(
                (&all_bytes, &*all_text),
                (&input, &*String::from_utf8_lossy(&input)),
                "{size}"
            );
            assert_eq!(output.corruption(), None);
        }
    }

    #[test]
    fn binary_output_past_the_limit_is_an_error() {
        let mut output = ShellOutput::default();
        output.event(b"\xff", false);
        output.decoder.text(&vec![0; 256 << 20], false);
        assert!(output.corruption().is_some());
    }
}
