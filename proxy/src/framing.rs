//! Noticing a request that gives both a length and a transfer coding.
//!
//! hyper drops the length before the proxy sees the request, so the bytes are watched on their way to it.

const LENGTH: &[u8] = b"content-length:";
const CODING: &[u8] = b"transfer-encoding:";

#[derive(Default)]
pub(crate) struct Framing {
    /// The start of the current line, in lower case.
    line: Vec<u8>,
    /// Whether each has begun a line since the last empty one.
    has_length: bool,
    has_coding: bool,
}

impl Framing {
    /// Returns whether these bytes end a block of lines that has both.
    pub(crate) fn feed(&mut self, mut bytes: &[u8]) -> bool {
        let mut is_ambiguous = false;
        loop {
            let end = memchr::memchr(b'\n', bytes);
            let wanted = end.unwrap_or(bytes.len()).min(CODING.len() - self.line.len());
            self.line.extend(bytes[..wanted].iter().map(u8::to_ascii_lowercase));
            let Some(end) = end else { return is_ambiguous };
            self.has_length |= self.line.starts_with(LENGTH);
            self.has_coding |= self.line == CODING;
            if matches!(self.line[..], [] | [b'\r']) {
                is_ambiguous |= std::mem::take(&mut self.has_length) & std::mem::take(&mut self.has_coding);
            }
            self.line.clear();
            bytes = &bytes[end + 1..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_in_one_head_are_found_wherever_reads_end() {
        for (text, expected) in [
            ("POST / HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n", true),
            ("POST / HTTP/1.1\nTRANSFER-ENCODING:chunked\nHost: a\ncontent-length:0\n\n", true),
            (
                "POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\nPOST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
                false,
            ),
            ("PUT / HTTP/1.1\r\nX-Amz-Decoded-Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n", false),
        ] {
            for size in 1..text.len() {
                let mut framing = Framing::default();
                assert_eq!(text.as_bytes().chunks(size).any(|chunk| framing.feed(chunk)), expected, "{text}");
            }
        }
    }
}
