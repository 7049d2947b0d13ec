//! `--attach`: files to send with a message.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use berth_protocol::Hasher;
use berth_protocol::attachment::{self, Attachment};
use berth_protocol::client::Client;

#[derive(Clone, Default, PartialEq, clap::Args)]
pub(super) struct AttachFlags {
    /// A file to give the agent with the prompt, outside the repository. The model sees an image
    /// as an image. Repeat this for more files
    #[arg(long = "attach", value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl AttachFlags {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Uploads the files, once all of them have been found fit.
    pub(super) async fn upload(&self, client: &Client) -> Result<Vec<Attachment>> {
        attachment::check_count(self.files.len())?;
        let copies = self.files.iter().map(|path| copy(path)).collect::<Result<Vec<_>>>()?;
        let mut attachments = Vec::new();
        for (attachment, file) in copies {
            client.upload_attachment(attachment.digest, file.into()).await?;
            attachments.push(attachment);
        }
        Ok(attachments)
    }
}

/// The file may be a pipe, or a log that is growing, so what is hashed and sent is a copy.
fn copy(path: &Path) -> Result<(Attachment, File)> {
    let unreadable = || failure!(FileUnreadable, "cannot attach {}", path.display());
    require!(
        !path.is_dir(),
        FileUnreadable,
        "cannot attach {}, which is a folder. Attach its files, or an archive of it",
        path.display()
    );
    let file = File::open(path).with_context(unreadable)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    attachment::check(&name, file.metadata()?.len())?;
    let (mut copy, mut hasher) = (tempfile::tempfile()?, Hasher::default());
    let mut content = file.take(attachment::MAX_BYTES + 1);
    let bytes = io::copy(&mut content, &mut copy).with_context(unreadable)?;
    attachment::check(&name, bytes)?;
    copy.rewind()?;
    io::copy(&mut copy, &mut hasher)?;
    copy.rewind()?;
    Ok((Attachment { name, digest: hasher.finish(), bytes }, copy))
}
