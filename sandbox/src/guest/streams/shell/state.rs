//! A shell's recent output, and how far each client has come in it. No I/O happens here.
//!
//! The shell runs at the pace of its fastest client. A client that falls too far behind gets a
//! drawing of the screen in place of what it missed. So a stalled client holds back nothing, and
//! costs no memory.

use std::collections::{HashMap, VecDeque};

use berth_protocol::tunnel::exec::{ACKNOWLEDGE_BYTES, Frame, MAX_PAYLOAD_BYTES, Size};
use bytes::Bytes;

use super::screen::Screen;

/// How much output is kept as it was written.
const RECENT_BYTES: usize = 512 << 10;

/// How much a client is sent beyond what it has shown. Ctrl-C takes effect after at most this much.
const WINDOW_BYTES: u64 = 4 * ACKNOWLEDGE_BYTES;

pub(super) type ClientId = u64;

pub(super) struct State {
    screen: Screen,
    recent: VecDeque<u8>,
    /// How much the shell has written.
    end: u64,
    clients: HashMap<ClientId, Client>,
    next_client: ClientId,
    pub(super) status: Option<u8>,
}

struct Client {
    /// The position of the next byte to send. `None` if it needs a drawing.
    sent: Option<u64>,
    shown: u64,
    needs_position: bool,
    /// It has been waited for in vain, and has not answered since.
    is_silent: bool,
    size: Size,
}

impl State {
    pub(super) fn new(size: Size) -> Self {
        Self {
            screen: Screen::new(size),
            recent: VecDeque::new(),
            end: 0,
            clients: HashMap::new(),
            next_client: 0,
            status: None,
        }
    }

    fn start(&self) -> u64 {
        self.end - self.recent.len() as u64
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.screen.write(bytes);
        let excess = (self.recent.len() + bytes.len()).saturating_sub(RECENT_BYTES);
        self.recent.drain(..excess);
        self.recent.extend(bytes);
        self.end += bytes.len() as u64;
    }

    /// Adds a client that has shown the output up to `position`, or none of it.
    pub(super) fn join(&mut self, position: Option<u64>, size: Size) -> ClientId {
        let sent = position.filter(|position| (self.start()..=self.end).contains(position));
        let shown = sent.unwrap_or(self.end);
        self.next_client += 1;
        let client = Client { sent, shown, needs_position: true, is_silent: false, size };
        self.clients.insert(self.next_client, client);
        self.next_client
    }

    pub(super) fn leave(&mut self, id: ClientId) {
        self.clients.remove(&id);
    }

    /// The number of clients that are thought to be there.
    pub(super) fn clients(&self) -> usize {
        self.clients.values().filter(|client| !client.is_silent).count()
    }

    /// Gives the screen this client's size, which may be a new one, and returns it.
    pub(super) fn fit(&mut self, id: ClientId, size: Option<Size>) -> Option<Size> {
        let client = self.clients.get_mut(&id)?;
        client.size = size.unwrap_or(client.size);
        self.screen.resize(client.size);
        Some(client.size)
    }

    pub(super) fn acknowledge(&mut self, id: ClientId, position: u64) {
        if let Some(client) = self.clients.get_mut(&id) {
            client.shown = position.min(self.end);
            client.is_silent = false;
        }
    }

    /// Asks every client to answer. Each counts as gone until it does.
    pub(super) fn probe(&mut self) {
        for client in self.clients.values_mut() {
            client.needs_position = true;
            client.is_silent = true;
        }
    }

    /// Whether the shell should wait, because more output would leave every client behind.
    pub(super) fn is_ahead(&self) -> bool {
        let there = self.clients.values().filter(|client| !client.is_silent);
        let furthest = there.map(|client| client.shown).max();
        furthest.is_some_and(|shown| self.end - shown >= 2 * WINDOW_BYTES)
    }

    pub(super) fn has_full_screen_program(&self) -> bool {
        self.screen.has_full_screen_program()
    }

    /// What to send to a client now. It may be nothing.
    pub(super) fn take_frames(&mut self, id: ClientId) -> Vec<Frame> {
        let (start, mut frames) = (self.start(), Vec::new());
        let Some(client) = self.clients.get_mut(&id) else { return frames };
        let has_room = client.sent.is_none_or(|sent| sent < client.shown + WINDOW_BYTES);
        if has_room && client.sent.is_none_or(|sent| sent < start) {
            let drawing = Bytes::from(self.screen.draw());
            let parts = drawing.chunks(MAX_PAYLOAD_BYTES);
            frames.extend(parts.map(|part| Frame::Screen(drawing.slice_ref(part))));
            client.sent = Some(self.end);
            client.needs_position = true;
        }
        let Some(sent) = &mut client.sent else { return frames };
        if std::mem::take(&mut client.needs_position) {
            frames.push(Frame::Position(*sent));
        }
        if has_room && *sent < self.end {
            let unsent = self.recent.range((*sent - start) as usize..);
            let bytes: Vec<_> = unsent.take(MAX_PAYLOAD_BYTES).copied().collect();
            *sent += bytes.len() as u64;
            frames.push(Frame::Output(bytes.into()));
        }
        if *sent == self.end {
            frames.extend(self.status.map(Frame::Exit));
        }
        frames
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Size = Size { columns: 10, rows: 2 };

    /// Output that costs the screen little.
    const FILLER: [u8; 4096] = [b'\r'; 4096];

    fn output(text: &'static str) -> Frame {
        Frame::Output(text.into())
    }

    #[test]
    fn a_client_that_returns_gets_exactly_what_it_missed() {
        let mut state = State::new(SIZE);
        state.write(b"one two");
        let client = state.join(Some(4), SIZE);
        assert_eq!(state.take_frames(client), [Frame::Position(4), output("two")]);
        assert_eq!(state.take_frames(client), []);
        state.write(b"!");
        state.status = Some(3);
        assert_eq!(state.take_frames(client), [output("!"), Frame::Exit(3)]);
    }

    #[test]
    fn a_client_with_no_position_or_an_impossible_one_gets_a_drawing() {
        let mut state = State::new(SIZE);
        state.write(b"hello");
        for position in [None, Some(6), Some(u64::MAX)] {
            let client = state.join(position, SIZE);
            let frames = state.take_frames(client);
            assert!(matches!(frames[..], [Frame::Screen(_), Frame::Position(5)]), "{frames:?}");
        }
    }

    #[test]
    fn a_stalled_client_holds_back_nobody_and_catches_up_with_a_drawing() {
        let mut state = State::new(SIZE);
        let (stalled, fast) = (state.join(Some(0), SIZE), state.join(Some(0), SIZE));
        let count = |frames: Vec<Frame>| -> u64 {
            let length = |frame| if let Frame::Output(bytes) = frame { bytes.len() } else { 0 };
            frames.into_iter().map(length).sum::<usize>() as u64
        };
        let (mut to_stalled, mut to_fast) = (0, 0);
        for _ in 0..300 {
            assert!(!state.is_ahead());
            state.write(&FILLER);
            to_stalled += count(state.take_frames(stalled));
            to_fast += count(state.take_frames(fast));
            state.acknowledge(fast, to_fast);
        }
        assert_eq!((to_stalled, to_fast), (WINDOW_BYTES, 300 * 4096));
        assert_eq!(state.recent.len(), RECENT_BYTES);
        state.acknowledge(stalled, to_stalled);
        let frames = state.take_frames(stalled);
        assert!(matches!(frames[..], [Frame::Screen(_), Frame::Position(at)] if at == to_fast));
    }

    #[test]
    fn the_shell_waits_for_its_only_client_until_that_is_silent() {
        let mut state = State::new(SIZE);
        let client = state.join(Some(0), SIZE);
        while !state.is_ahead() {
            state.write(&FILLER);
        }
        assert_eq!(state.start(), 0, "nothing is lost while it waits");
        state.probe();
        assert_eq!((state.is_ahead(), state.clients()), (false, 0));
        state.acknowledge(client, 0);
        assert_eq!((state.is_ahead(), state.clients()), (true, 1));
    }
}
