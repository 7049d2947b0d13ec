//! Detects a request that has both `Content-Length` and `Transfer-Encoding`, which is a way to
//! smuggle requests.
//!
//! hyper removes the length before the proxy sees the request, so this scans the raw bytes on their
//! way to hyper.

const LENGTH: &[u8] = b"content-length:";
const CODING: &[u8] = b"transfer-encoding:";

/// Enough of a line for a length or a chunk's size.
const MAX_LINE: usize = 64;

/// Follows the requests on one HTTP/1 connection.
#[derive(Default)]
pub(crate) struct Framing {
    /// The start of the current line, in lower case.
    line: Vec<u8>,
    /// The `Content-Length` of the current head, if it has had one so far.
    length: Option<u64>,
    has_coding: bool,
    is_in_chunks: bool,
    /// Bytes of a body that are still to come. They may look like a head, as a pushed file of HTTP
    /// samples does.
    skip: u64,
}

impl Framing {
    /// Returns whether these bytes complete a head that has both headers.
    pub(crate) fn feed(&mut self, mut bytes: &[u8]) -> bool {
        let mut is_ambiguous = false;
        loop {
            let skipped = self.skip.min(bytes.len() as u64);
            self.skip -= skipped;
            bytes = &bytes[skipped as usize..];
            let end = memchr::memchr(b'\n', bytes);
            let wanted = end.unwrap_or(bytes.len()).min(MAX_LINE - self.line.len());
            self.line.extend(bytes[..wanted].iter().map(u8::to_ascii_lowercase));
            let Some(end) = end else { return is_ambiguous };
            is_ambiguous |= self.end_line();
            self.line.clear();
            bytes = &bytes[end + 1..];
        }
    }

    fn end_line(&mut self) -> bool {
        if self.is_in_chunks {
            // The last chunk is empty. Its trailers then read as a head with no body.
            let size =
                parse_number(self.line.split(|byte| *byte == b';').next().unwrap_or_default(), 16);
            self.is_in_chunks = size != 0;
            self.skip = if size == 0 { 0 } else { size.saturating_add(2) };
        } else if let Some(length) = self.line.strip_prefix(LENGTH) {
            self.length = Some(parse_number(length, 10));
        } else if self.line.starts_with(CODING) {
            self.has_coding = true;
        } else if matches!(self.line[..], [] | [b'\r']) {
            let length = self.length.take();
            let has_coding = std::mem::take(&mut self.has_coding);
            self.is_in_chunks = has_coding;
            self.skip = if has_coding { 0 } else { length.unwrap_or_default() };
            return length.is_some() && has_coding;
        }
        false
    }
}

/// Returns zero for text that does not parse, so that no bytes are skipped unchecked.
fn parse_number(text: &[u8], radix: u32) -> u64 {
    str::from_utf8(text)
        .ok()
        .and_then(|text| u64::from_str_radix(text.trim(), radix).ok())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_not_taken_for_a_head_and_the_head_after_it_is_watched() {
        let both = "POST / HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n";
        let chunk = format!("{:X};name=value\r\n{both}\r\n", both.len());
        for request in [
            format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{both}", both.len()),
            format!(
                "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{chunk}{chunk}0\r\nDigest: \
                 1\r\n\r\n"
            ),
        ] {
            for size in 1..request.len() {
                let mut framing = Framing::default();
                assert!(
                    !request.as_bytes().chunks(size).any(|chunk| framing.feed(chunk)),
                    "{request}"
                );
                assert!(framing.feed(both.as_bytes()), "{request}");
            }
        }
    }

    #[test]
    fn both_in_one_head_are_found_wherever_reads_end() {
        for (text, expected) in [
            ("POST / HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n", true),
            ("POST / HTTP/1.1\nTRANSFER-ENCODING:chunked\nHost: a\ncontent-length:0\n\n", true),
            (
                "POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\nPOST / \
                 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
                false,
            ),
            (
                "PUT / HTTP/1.1\r\nX-Amz-Decoded-Content-Length: 4\r\nTransfer-Encoding: \
                 chunked\r\n\r\n",
                false,
            ),
        ] {
            for size in 1..text.len() {
                let mut framing = Framing::default();
                assert_eq!(
                    text.as_bytes().chunks(size).any(|chunk| framing.feed(chunk)),
                    expected,
                    "{text}"
                );
            }
        }
    }
}
