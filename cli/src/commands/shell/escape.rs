//! The keys that leave a shell running: Enter, `~` and `.`, as in ssh.

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Escape {
    #[default]
    LineStart,
    AfterTilde,
    MidLine,
}

impl Escape {
    /// Returns the keys to pass on, and whether the user has asked to leave.
    pub(super) fn filter(&mut self, typed: &[u8]) -> (Vec<u8>, bool) {
        let mut keys = Vec::new();
        for (at, &key) in typed.iter().enumerate() {
            match (*self, key) {
                (Self::LineStart, b'~') => {
                    *self = Self::AfterTilde;
                    continue;
                }
                // More input behind these keys is a paste.
                (Self::AfterTilde, b'.') if at + 1 == typed.len() => return (keys, true),
                (Self::AfterTilde, b'~') if at + 1 == typed.len() || typed[at + 1..] == *b"." => {
                    keys.push(b'~');
                }
                (Self::AfterTilde, _) => keys.extend([b'~', key]),
                _ => keys.push(key),
            }
            *self = if b"\r\n".contains(&key) { Self::LineStart } else { Self::MidLine };
        }
        (keys, false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(chunks: &[&str]) -> (String, bool) {
        let (mut escape, mut passed, mut leaves) = (Escape::default(), Vec::new(), false);
        for chunk in chunks {
            let (keys, is_leaving) = escape.filter(chunk.as_bytes());
            passed.extend(keys);
            leaves |= is_leaving;
        }
        (String::from_utf8(passed).unwrap(), leaves)
    }

    #[test]
    fn only_a_tilde_and_a_dot_at_the_start_of_a_line_leave() {
        assert_eq!(filter(&["ls\r", "~", "."]), ("ls\r".into(), true));
        assert_eq!(filter(&["ls\r~."]), ("ls\r".into(), true));
        assert_eq!(filter(&["cp a ~", "."]), ("cp a ~.".into(), false));
        assert_eq!(filter(&["~", "/bin/x"]), ("~/bin/x".into(), false));
        assert_eq!(filter(&["~", "~", "."]), ("~.".into(), false));
    }

    #[test]
    fn a_paste_passes_unchanged() {
        let paste = "~~~sh\r~.x\r~~~\r";
        assert_eq!(filter(&[paste]), (paste.into(), false));
    }
}
