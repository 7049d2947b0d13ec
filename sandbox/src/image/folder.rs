//! Imports a plain folder, or a tar of one, as a single layer.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Component, Path, PathBuf};

use berth_protocol::Hasher;
use berth_protocol::image::Layer;

use crate::error::{Result, SandboxError, Step};
use crate::layer::{self, PackedLayer};
use crate::thread::blocking;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Packs `path`, which must have the folder `bin` and, if one is given, the file `required`.
pub async fn import_folder(
    path: PathBuf,
    required: Option<String>,
    scratch: PathBuf,
) -> Result<PackedLayer> {
    blocking(move || {
        let step = format!("read {}", path.display());
        let packed = if path.is_dir() {
            PackedLayer::write(&scratch, |out| layer::pack_dir(&path, out))?
        } else {
            let mut file = File::open(&path).step(&step)?;
            match as_layer(&mut file).step(&step)? {
                Some(layer) => PackedLayer::new(layer, file),
                None => PackedLayer::write(&scratch, |out| layer::compress_archive(file, out))?,
            }
        };
        let required = required.unwrap_or("bin".into());
        if !has_entry(&packed.file, required.as_ref()).step(&step)? {
            return Err(SandboxError::new(format!("{} has no {required}", path.display())));
        }
        Ok(packed)
    })
    .await
}

/// A tar that is compressed with zstd is a layer already. Leaves the file at its start.
fn as_layer(file: &mut File) -> io::Result<Option<Layer>> {
    let mut magic = Vec::new();
    Read::by_ref(file).take(4).read_to_end(&mut magic)?;
    file.rewind()?;
    if magic != ZSTD_MAGIC {
        return Ok(None);
    }
    let mut hasher = Hasher::default();
    let bytes = io::copy(file, &mut hasher)?;
    file.rewind().map(|()| Some(Layer { digest: hasher.finish(), bytes }))
}

fn has_entry(mut packed: &File, wanted: &Path) -> io::Result<bool> {
    packed.rewind()?;
    for entry in tar::Archive::new(layer::decompressed(packed)?).entries()? {
        let entry = entry?;
        let path = entry.path()?;
        let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        if names.collect::<PathBuf>().starts_with(wanted) {
            return Ok(true);
        }
    }
    Ok(false)
}
