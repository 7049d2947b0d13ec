//! Commands and shells in a session: what a client asks for, and the frames on their streams.
//!
//! A frame is one byte for its kind, four for the length of its payload, and the payload. Numbers
//! are big-endian. `console/src/session/terminal/frames.ts` has the same format.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, ReadHalf, WriteHalf};
use tokio_util::codec::{Decoder, Encoder, FramedRead, FramedWrite};
use utoipa::ToSchema;

/// The maximum size of a frame's payload.
pub const MAX_PAYLOAD_BYTES: usize = 64 << 10;

/// How much input of a command a client may send beyond the last [`Frame::Consumed`]. The guest
/// always has room for that much, so a signal never waits behind input that the command ignores.
pub const INPUT_WINDOW_BYTES: u64 = 1 << 20;

/// A shell's client sends [`Frame::Consumed`] at least this often, in bytes of output.
pub const ACKNOWLEDGE_BYTES: u64 = 32 << 10;

/// The maximum number of shells in a session.
pub const MAX_SHELLS: usize = 16;

/// A command to run. It is hung up if its stream ends first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Exec {
    /// The program and its arguments. If it is empty, the user's shell runs.
    pub argv: Vec<String>,
    /// The working directory. A relative one starts in the agent's.
    pub directory: Option<String>,
    /// Whether the client sends input.
    pub stdin: bool,
    /// The terminal to run in. Without one, stdout and stderr are separate pipes.
    pub terminal: Option<Terminal>,
}

/// A terminal for a command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Terminal {
    /// The client's `TERM`. It is used only if the image knows it.
    pub name: String,
    pub size: Size,
}

/// A terminal's size in characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TerminalSize)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

impl Size {
    /// The size to use. 0 means that the client does not know it. The maximum bounds the memory of
    /// a shell's screen.
    pub fn usable(self) -> Self {
        let choose = |asked: u16, default, max| if asked == 0 { default } else { asked.min(max) };
        Self { columns: choose(self.columns, 80, 1000), rows: choose(self.rows, 24, 500) }
    }
}

/// A shell to join. It keeps running when its stream ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JoinShell {
    pub shell: ShellChoice,
    #[serde(default)]
    pub size: Size,
}

/// Which shell to join.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShellChoice {
    /// The one that was used last among those that no client is in, or else a new one.
    Unattended,
    New,
    Number(u32),
    /// The shell that the client was in. Numbers are used again, so `key` must match too.
    Resume {
        number: u32,
        key: u32,
        position: Option<u64>,
    },
}

/// A running shell. The stream of `StreamRequest::Shells` has a JSON array of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShellInfo {
    pub number: u32,
    /// Tells this shell from an earlier one with the same number.
    pub key: u32,
    /// The command line of what runs in its foreground.
    pub command: String,
    /// How many clients are in it.
    pub clients: usize,
}

/// One message on the stream of a command or a shell.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// From the client: stdin, or keys.
    Input(Bytes),
    /// From the guest: stdout, or all that a terminal shows.
    Output(Bytes),
    /// From the guest: stderr.
    Error(Bytes),
    /// From the client: stdin has ended.
    EndOfInput,
    /// From the client.
    Resize(Size),
    /// From the client: a signal for the command's process group, by its number on Linux.
    Signal(u8),
    /// From the guest, last: the exit status, or 128 plus the signal that killed the command.
    Exit(u8),
    /// From the guest: how many bytes of input a command has taken. From a shell's client: the
    /// position up to which it has shown the output.
    Consumed(u64),
    /// From the guest, first on a shell's stream.
    Joined { number: u32, key: u32, is_new: bool },
    /// From the guest: part of a drawing of the shell's screen, in place of output that the client
    /// has missed.
    Screen(Bytes),
    /// From the guest: how much the shell had written before the next `Output`. The client answers
    /// with `Consumed` at once, which shows that its link is alive.
    Position(u64),
}

/// Reads and writes [`Frame`]s.
pub struct FrameCodec;

/// The frames that arrive on a stream.
pub type FrameReader<S> = FramedRead<ReadHalf<S>, FrameCodec>;
/// The frames that leave on a stream.
pub type FrameWriter<S> = FramedWrite<WriteHalf<S>, FrameCodec>;

/// Splits a stream into its two directions.
pub fn frames<S: AsyncRead + AsyncWrite>(stream: S) -> (FrameReader<S>, FrameWriter<S>) {
    let (reader, writer) = tokio::io::split(stream);
    (FramedRead::new(reader, FrameCodec), FramedWrite::new(writer, FrameCodec))
}

const HEADER_BYTES: usize = 5;

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the stream has a malformed frame")
}

impl Encoder<Frame> for FrameCodec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, out: &mut BytesMut) -> io::Result<()> {
        let join = |parts: &[&[u8]]| Bytes::from(parts.concat());
        let (kind, payload) = match frame {
            Frame::Input(bytes) => (0, bytes),
            Frame::Output(bytes) => (1, bytes),
            Frame::Error(bytes) => (2, bytes),
            Frame::EndOfInput => (3, Bytes::new()),
            Frame::Resize(size) => {
                (4, join(&[&size.columns.to_be_bytes(), &size.rows.to_be_bytes()]))
            }
            Frame::Signal(number) => (5, join(&[&[number]])),
            Frame::Exit(status) => (6, join(&[&[status]])),
            Frame::Consumed(count) => (7, join(&[&count.to_be_bytes()])),
            Frame::Joined { number, key, is_new } => {
                (8, join(&[&number.to_be_bytes(), &key.to_be_bytes(), &[is_new.into()]]))
            }
            Frame::Screen(bytes) => (9, bytes),
            Frame::Position(position) => (10, join(&[&position.to_be_bytes()])),
        };
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(malformed());
        }
        out.put_u8(kind);
        out.put_u32(payload.len() as u32);
        out.extend_from_slice(&payload);
        Ok(())
    }
}

impl Decoder for FrameCodec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
        let (kind, length) = (header.get_u8(), header.get_u32() as usize);
        if length > MAX_PAYLOAD_BYTES {
            return Err(malformed());
        }
        if input.len() < HEADER_BYTES + length {
            input.reserve(HEADER_BYTES + length - input.len());
            return Ok(None);
        }
        input.advance(HEADER_BYTES);
        let mut payload = input.split_to(length).freeze();
        Ok(Some(match (kind, length) {
            (0, _) => Frame::Input(payload),
            (1, _) => Frame::Output(payload),
            (2, _) => Frame::Error(payload),
            (3, 0) => Frame::EndOfInput,
            (4, 4) => Frame::Resize(Size { columns: payload.get_u16(), rows: payload.get_u16() }),
            (5, 1) => Frame::Signal(payload.get_u8()),
            (6, 1) => Frame::Exit(payload.get_u8()),
            (7, 8) => Frame::Consumed(payload.get_u64()),
            (8, 9) => Frame::Joined {
                number: payload.get_u32(),
                key: payload.get_u32(),
                is_new: payload.get_u8() != 0,
            },
            (9, _) => Frame::Screen(payload),
            (10, 8) => Frame::Position(payload.get_u64()),
            _ => return Err(malformed()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_being_split_at_every_byte() {
        let bytes = Bytes::from_static(b"\0\xff\r\n");
        let sent = [
            Frame::Input(bytes.clone()),
            Frame::Output(bytes.clone()),
            Frame::Error(Bytes::new()),
            Frame::EndOfInput,
            Frame::Resize(Size { columns: 300, rows: 2 }),
            Frame::Signal(15),
            Frame::Exit(255),
            Frame::Consumed(1 << 40),
            Frame::Joined { number: 2, key: u32::MAX, is_new: true },
            Frame::Screen(bytes),
            Frame::Position(7),
        ];
        let mut wire = BytesMut::new();
        sent.iter().for_each(|frame| FrameCodec.encode(frame.clone(), &mut wire).unwrap());
        let (mut input, mut received) = (BytesMut::new(), Vec::new());
        for byte in wire {
            input.put_u8(byte);
            received.extend(FrameCodec.decode(&mut input).unwrap());
        }
        assert_eq!(received, sent);
    }

    #[test]
    fn a_frame_that_is_huge_short_or_unknown_is_refused() {
        for wire in [b"\x01\x00\x01\x00\x01", b"\x06\0\0\0\0", b"\x63\0\0\0\0"] {
            assert!(FrameCodec.decode(&mut wire[..].into()).is_err(), "{wire:?}");
        }
    }

    #[test]
    fn an_unknown_size_gets_the_default_and_a_huge_one_the_maximum() {
        assert_eq!(Size::default().usable(), Size { columns: 80, rows: 24 });
        assert_eq!(Size { columns: 9999, rows: 1 }.usable(), Size { columns: 1000, rows: 1 });
    }
}
