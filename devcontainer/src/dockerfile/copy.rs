//! `COPY` and `ADD`.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

use super::Tree;
use super::stage::{State, Tools};
use super::syntax::Instruction;
use super::tree::{Ignored, is_glob, relative};
use super::words::{Expander, expand_text};
use crate::files::{self, Attributes};
use crate::image::Settings;
use crate::users::Account;

struct Destination {
    path: PathBuf,
    is_folder: bool,
    attributes: Attributes,
    excluded: Ignored,
}

impl Destination {
    fn write_file(&self, from: &Path, name: &Path) -> Result<()> {
        let to = if self.is_folder { self.path.join(name) } else { self.path.clone() };
        if self.excluded.has(name) { Ok(()) } else { files::copy_entry(from, &to, self.attributes) }
    }

    /// Copies what is in a folder of `tree` to `below`, in the destination.
    fn write_contents(&self, tree: &Tree, folder: &Path, below: &Path) -> Result<()> {
        let (from, to) = (tree.root.join(folder), files::normalize(&self.path.join(below)));
        files::copy_entry(&from, &to, self.attributes)?;
        let mut paths = tree.contents(folder)?.into_iter().filter(|path| !self.excluded.has(path));
        paths.try_for_each(|it| files::copy_entry(&from.join(&it), &to.join(&it), self.attributes))
    }
}

pub(super) fn copy(
    instruction: &Instruction,
    state: &State,
    expander: Expander,
    tools: &Tools,
) -> Result<()> {
    let flag = |name: &str| instruction.flags(name).last().map(|it| expander.word(it)).transpose();
    let words = instruction.words(expander.escape);
    let Some((last, sources)) = words.split_last().filter(|_| words.len() > 1) else {
        bail!("expected a source and a destination");
    };
    let (given, has_parents) = (expander.word(last)?, flag("parents")?.as_deref() == Some("true"));
    let path = state.path(&given);
    let mode = flag("chmod")?.map(|mode| parse_mode(&mode)).transpose()?;
    let owner = flag("chown")?.map(|spec| parse_owner(&spec)).transpose()?;
    let destination = Destination {
        is_folder: given.ends_with('/')
            || given.rsplit('/').next() == Some(".")
            || has_parents
            || path.is_dir(),
        path,
        attributes: Attributes { owner, mode },
        excluded: Ignored::new(instruction.flags("exclude")),
    };
    let tree = (tools.source)(instruction.flags("from").last())?;
    let is_add = instruction.keyword == "ADD";
    let mut heredocs = instruction.heredocs.iter();
    for word in sources {
        let temporary = tools.root.new_path();
        if word.starts_with("<<") {
            let heredoc = heredocs.next().context("the here-document has no text")?;
            let body = match heredoc.is_quoted {
                true => heredoc.body.clone(),
                false => expand_text(&heredoc.body, expander.variables)?,
            };
            fs::write(&temporary, body)?;
            destination.write_file(&temporary, Path::new(&heredoc.name))?;
            continue;
        }
        let source = expander.word(word)?;
        if is_add && (source.contains("://") || source.starts_with("git@")) {
            let name = download(&source, flag("checksum")?, &temporary, tools)?;
            let unpacks = flag("unpack")?.as_deref() == Some("true");
            if !unpacks || !unpack(&temporary, &destination.path, state, tools)? {
                destination.write_file(&temporary, &name)?;
            }
            continue;
        }
        let pattern = relative(&source);
        let found = tree.select(&pattern)?;
        ensure!(
            !found.is_empty() || is_glob(&pattern),
            "{source} does not exist, or .dockerignore excludes it"
        );
        // With --parents, the path is kept from a `/./` on.
        let dropped = relative(source.split_once("/./").unwrap_or_default().0);
        let unpacks = is_add && flag("unpack")?.as_deref() != Some("false");
        for path in found {
            let real = tree.resolve(&path)?;
            let from = tree.root.join(&real);
            let kept = path.strip_prefix(&dropped).ok().filter(|_| has_parents);
            if from.is_dir() {
                destination.write_contents(&tree, &real, kept.unwrap_or(Path::new("")))?;
            } else if !unpacks || !unpack(&from, &destination.path, state, tools)? {
                let name = Path::new(path.file_name().unwrap_or_default());
                destination.write_file(&from, kept.unwrap_or(name))?;
            }
        }
    }
    Ok(())
}

fn parse_mode(mode: &str) -> Result<u32> {
    match mode {
        "+x" | "a+x" | "u+x" => Ok(0o755),
        _ => u32::from_str_radix(mode, 8).ok().context("give --chmod as a number, such as 755"),
    }
}

/// A number without a group is also the group's.
fn parse_owner(spec: &str) -> Result<(u32, u32)> {
    spec.parse().map(|id| (id, id)).or_else(|_| Ok(Account::find(spec)?.owner()))
}

/// Returns the file's name.
fn download(url: &str, checksum: Option<String>, to: &Path, tools: &Tools) -> Result<PathBuf> {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    ensure!(
        url.starts_with("http") && !path.ends_with(".git"),
        "berth cannot ADD a git repository. Use: RUN git clone"
    );
    let digest = tools.downloader.file(url, to)?.to_string();
    ensure!(checksum.is_none_or(|it| it == digest), "{url} has another checksum: {digest}");
    fs::set_permissions(to, Permissions::from_mode(0o600))?;
    Ok(path.rsplit('/').find(|name| !name.is_empty()).unwrap_or_default().into())
}

/// Unpacks a file if it is a tar, and returns whether it is.
fn unpack(file: &Path, into: &Path, state: &State, tools: &Tools) -> Result<bool> {
    let start = |reader: Box<dyn Read>| {
        let mut bytes = Vec::new();
        // What cannot be read is not an archive.
        let _ = reader.take(512).read_to_end(&mut bytes);
        bytes
    };
    let magic = start(Box::new(File::open(file)?));
    let open = || -> Result<Box<dyn Read>> {
        let file = File::open(file)?;
        let is_gzip = magic.starts_with(&[0x1f, 0x8b]);
        Ok(if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
    };
    let other_compressions: [&[u8]; 3] = [b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];
    if start(open()?).get(257..262) == Some(&b"ustar"[..]) {
        let mut archive = tar::Archive::new(open()?);
        archive.set_preserve_permissions(true);
        archive.set_preserve_ownerships(true);
        archive.unpack(into)?;
    } else if other_compressions.iter().any(|start| magic.starts_with(start)) {
        fs::create_dir_all(into)?;
        let argv = ["tar", "-xf", &file.to_string_lossy(), "-C", &into.to_string_lossy()]
            .map(String::from);
        let as_root = Settings { user: String::new(), ..state.image.clone() };
        tools.root.run(&argv, &as_root).context("the image's tar cannot unpack the archive")?;
    } else {
        return Ok(false);
    }
    Ok(true)
}
