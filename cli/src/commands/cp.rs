//! `berth cp`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth_copy::{Origin, Output, Progress, Source, Target, file_failure};
use berth_protocol::client::{Client, OpenOptions};
use berth_protocol::tunnel::{
    CopyIn, CopyOut, FilePath, Frame, Layout, Skipped, Stream, StreamRequest,
};
use berth_protocol::{ErrorCode, Failure, SessionId, SessionRef};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::session_ref::resolve;
use crate::{Context, output};

#[derive(clap::Args)]
pub(crate) struct Cp {
    /// A local path, SESSION:PATH, or - to read a tar archive from stdin. FOLDER/. means the
    /// folder's contents
    source: OsString,
    /// A local path, SESSION:PATH, or - to write a tar archive to stdout
    target: OsString,
    /// If SOURCE is a symbolic link, copy what it points to
    #[arg(short = 'L', long)]
    follow_link: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
}

/// One side of a copy, as the user typed it.
#[derive(Debug, PartialEq)]
enum Place {
    /// `None` is stdin or stdout.
    Local(Option<PathBuf>),
    Session(SessionRef, FilePath),
}

impl Place {
    fn parse(argument: &OsStr) -> Result<Self> {
        let bytes = argument.as_bytes();
        require!(
            !bytes.is_empty(),
            InvalidArguments,
            "a path is empty. For this folder, use a dot"
        );
        // A session's URL has colons and slashes of its own.
        let is_url = bytes.starts_with(b"http://") || bytes.starts_with(b"https://");
        let id = bytes.windows(9).position(|part| part == b"/session_").filter(|_| is_url);
        let start = id.map_or(0, |slash| slash + 1);
        let end = (start..bytes.len()).find(|at| b":/".contains(&bytes[*at]));
        let Some(colon) = end.filter(|at| bytes[*at] == b':' && !bytes.starts_with(b".")) else {
            return Ok(Self::Local((argument != "-").then(|| argument.into())));
        };
        let session = String::from_utf8_lossy(&bytes[..colon]).parse().map_err(|error| {
            failure!(InvalidArguments, "{error}. Start a local path that has a colon with ./")
        })?;
        let path = Some(&bytes[colon + 1..]).filter(|path| !path.is_empty()).unwrap_or(b".");
        Ok(Self::Session(session, FilePath(OsStr::from_bytes(path).into())))
    }
}

impl Cp {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (session, remote, local, is_inward) =
            match (Place::parse(&self.source)?, Place::parse(&self.target)?) {
                (Place::Local(local), Place::Session(id, remote)) => (id, remote, local, true),
                (Place::Session(id, remote), Place::Local(local)) => (id, remote, local, false),
                (Place::Local(_), Place::Local(_)) => fail!(
                    InvalidArguments,
                    "one side must be SESSION:PATH, as in: berth cp last:dist ."
                ),
                (Place::Session(..), Place::Session(..)) => fail!(
                    InvalidArguments,
                    "one side must be local. To copy between sessions, run: berth cp A:PATH - | \
                     berth cp - B:FOLDER"
                ),
            };
        let is_terminal =
            if is_inward { io::stdin().is_terminal() } else { io::stdout().is_terminal() };
        require!(
            local.is_some() || !is_terminal,
            InvalidArguments,
            "- is a tar archive, which a terminal cannot carry. Use a pipe or a file"
        );
        let has_result = is_inward || local.is_some();
        let client = context.client().await?;
        let transfer = Transfer {
            session: resolve(&client, &session).await?,
            client,
            progress: Arc::default(),
            follow_link: self.follow_link,
            shows_progress: !self.quiet && io::stderr().is_terminal(),
        };
        let copied = async {
            match local {
                _ if is_inward => transfer.copy_in(local, remote).await,
                Some(local) => transfer.copy_out(remote, local).await,
                None => transfer.print_archive(remote).await,
            }
        };
        let skipped = tokio::select! {
            skipped = copied => skipped?,
            never = show(&transfer.progress), if transfer.shows_progress => match never {},
        };
        for example in &skipped.examples {
            output::warn(&format!("not copied: {}", output::excerpt(example, 400)));
        }
        if let more @ 1.. = skipped.count.saturating_sub(skipped.examples.len() as u64) {
            output::warn(&format!("{more} more files were not copied"));
        }
        let bytes = transfer.progress.done();
        if transfer.shows_progress {
            output::note(format_args!("Copied {}.", output::size(bytes)));
        }
        if !has_result {
            return Ok(());
        }
        let result =
            json!({"session_id": transfer.session, "bytes": bytes, "skipped": skipped.count});
        context.format.print(&result, |_| String::new())
    }
}

/// Draws the progress bar until it is dropped.
async fn show(progress: &Progress) -> std::convert::Infallible {
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::no_length()
        .with_style(style("{spinner} {bytes}  {bytes_per_sec}"))
        .with_finish(ProgressFinish::AndClear);
    loop {
        if let (None, Some(total)) = (bar.length(), progress.total.get()) {
            bar.set_length(*total);
            bar.set_style(style(
                "{wide_bar} {bytes} of {total_bytes}  {bytes_per_sec}  {eta} left",
            ));
        }
        // Until then, the line may be needed to say that the session is waking.
        if progress.done() > 0 {
            bar.set_position(progress.done());
            bar.tick();
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Catches the signals that end a command, so that the copy can clean up and say that it stopped.
fn stop_signal() -> io::Result<impl Future<Output = Failure>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        failure!(
            Cancelled,
            "the copy was stopped, and is incomplete. Each file is either as it was or fully copied"
        )
    })
}

/// Passes an archive on as it is.
fn relay(input: &mut dyn BufRead, out: &mut dyn Write, progress: &Progress) -> io::Result<Skipped> {
    loop {
        let bytes = input.fill_buf()?;
        let length @ 1.. = bytes.len() else { return Ok(Skipped::default()) };
        out.write_all(bytes)?;
        input.consume(length);
        progress.add(length);
    }
}

struct Transfer {
    client: Client,
    session: SessionId,
    progress: Arc<Progress>,
    follow_link: bool,
    shows_progress: bool,
}

impl Transfer {
    async fn open(&self, request: &StreamRequest) -> Result<Stream> {
        let on_wait = |text: &str| {
            if self.shows_progress {
                output::note(output::sanitize(text));
            }
        };
        let options = OpenOptions { may_wake: true, on_wait: &on_wait };
        Ok(self.client.open_stream_with(&self.session, request, options).await?)
    }

    async fn copy_in(&self, local: Option<PathBuf>, path: FilePath) -> Result<Skipped> {
        let layout = local.as_deref().map_or(Layout::Archive, Layout::of);
        let source = local.map(|path| Source { path, follow_link: self.follow_link });
        // A mistyped path must not wake the session.
        source.as_ref().map(Source::check).transpose()?;
        let request = StreamRequest::CopyIn(CopyIn { path, layout });
        let stream = self.open(&request).await?;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (progress, measure) = (self.progress.clone(), self.shows_progress);
        let produce = move |out: &mut Output| {
            let Some(source) = source else {
                return relay(&mut io::stdin().lock(), out, &progress)
                    .map_err(|error| file_failure("read", "stdin".as_ref(), &error));
            };
            if measure {
                let _ = progress.total.set(source.size()?);
            }
            source.pack(out, &progress)
        };
        let send = async {
            // The guest's answer repeats this side's outcome.
            let _ = berth_copy::send(&mut writer, produce).await;
            std::future::pending().await
        };
        let answer = tokio::select! {
            answer = Frame::read(&mut reader) => answer.map_err(berth_copy::interrupted)?,
            reason = stop_signal()? => return Err(reason.into()),
            never = send => never,
        };
        match answer {
            Frame::End(outcome) => Ok(outcome?),
            _ => fail!(CopyFailed, "the session did not confirm the copy. Copy again"),
        }
    }

    fn request_out(&self, path: FilePath, measure: bool) -> StreamRequest {
        StreamRequest::CopyOut(CopyOut { path, follow_link: self.follow_link, measure })
    }

    async fn copy_out(&self, remote: FilePath, path: PathBuf) -> Result<Skipped> {
        let target = Target { path, layout: Layout::of(&remote.0), origin: Origin::Sandbox };
        let request = self.request_out(remote, self.shows_progress);
        let mut stream = self.open(&request).await?;
        let progress = self.progress.clone();
        let unpack = move |input: &mut dyn BufRead| target.unpack(input, &progress);
        Ok(berth_copy::receive(&mut stream, &self.progress, stop_signal()?, unpack).await?)
    }

    async fn print_archive(&self, remote: FilePath) -> Result<Skipped> {
        let request = self.request_out(remote, false);
        let mut stream = self.open(&request).await?;
        // The standard library's stdout would search the archive for line ends.
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let progress = self.progress.clone();
        let is_closed = Arc::new(std::sync::OnceLock::new());
        let closed = is_closed.clone();
        let print = move |input: &mut dyn BufRead| {
            relay(input, &mut stdout, &progress).map_err(|error| {
                closed.get_or_init(|| error.kind() == io::ErrorKind::BrokenPipe);
                Failure::new(ErrorCode::CopyFailed, format!("cannot write to stdout: {error}"))
            })
        };
        match berth_copy::receive(&mut stream, &self.progress, std::future::pending(), print).await
        {
            Err(_) if is_closed.get() == Some(&true) => Err(anyhow::Error::msg(output::ClosedPipe)),
            outcome => Ok(outcome?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_before_any_slash_names_a_session() {
        let parse = |text: &str| Place::parse(text.as_ref()).ok();
        for local in ["a.txt", "./last:a", ".env:old", "/tmp/a:b", "logs/12:00"] {
            assert_eq!(parse(local), Some(Place::Local(Some(local.into()))));
        }
        assert_eq!(parse("-"), Some(Place::Local(None)));
        let id = SessionId::generate();
        for (text, session, path) in [
            ("last:", SessionRef::Last, "."),
            ("last:/a:b/session_1:c", SessionRef::Last, "/a:b/session_1:c"),
            (&format!("http://a.test:7000/sessions/{id}:src"), SessionRef::Id(id.clone()), "src"),
        ] {
            assert_eq!(parse(text), Some(Place::Session(session, FilePath(path.into()))));
        }
        assert_eq!([parse("notes:old"), parse(":a"), parse("")], [None, None, None]);
    }
}
