//! Imports an image from a root filesystem or an OCI layout, each as a folder or a tar.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use berth_protocol::{Digest, Hasher};
use oci_client::manifest::OciManifest;

use super::{LocalImage, choose_platform, parse_variables};
use crate::error::{Result, SandboxError, Step};
use crate::layer::{self, PackedLayer};
use crate::thread::blocking;

/// Reads the image at `path`. Its layers are written to unnamed files in `scratch`.
pub async fn import_image(path: PathBuf, scratch: PathBuf) -> Result<LocalImage> {
    blocking(move || {
        let open = || File::open(&path).step(format_args!("read {}", path.display()));
        let root_filesystem = |layer| LocalImage {
            layers: vec![layer],
            variables: Default::default(),
            config: Vec::new(),
        };
        if path.join("oci-layout").is_file() {
            return read_layout(&path, &scratch);
        } else if path.is_dir() {
            return PackedLayer::write(&scratch, |out| layer::pack_dir(&path, out))
                .map(root_filesystem);
        } else if open()?.metadata().is_ok_and(|metadata| metadata.len() == 0) {
            return Err(SandboxError::new(format!("{} is empty", path.display())));
        }
        let layout = tempfile::tempdir_in(&scratch).step("create a scratch folder")?;
        // An archive that is not a valid layout is tried as a root filesystem, which reports any
        // error.
        if extract_layout(open()?, layout.path()).unwrap_or(false) {
            return read_layout(layout.path(), &scratch);
        }
        PackedLayer::write(&scratch, |out| layer::compress_archive(open()?, out))
            .map(root_filesystem)
    })
    .await
}

/// Extracts an archive's index and blobs, and returns whether it is an image layout. Stops at the
/// first entry that only a root filesystem would have.
fn extract_layout(archive: File, into: &Path) -> io::Result<bool> {
    fs::create_dir_all(into.join("blobs/sha256"))?;
    let mut is_image = false;
    for entry in tar::Archive::new(layer::decompressed(archive)?).entries()? {
        let mut entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
        let is_hex = |name: &str| name.len() == 64 && name.bytes().all(|b| b.is_ascii_hexdigit());
        let first = path.split(['/', '.']).next().unwrap_or_default();
        if path == "index.json" || path.strip_prefix("blobs/sha256/").is_some_and(is_hex) {
            io::copy(&mut entry, &mut File::create(into.join(&path))?)?;
        } else if !["", "blobs", "oci-layout", "manifest", "repositories"].contains(&first)
            && !is_hex(first)
        {
            return Ok(false);
        }
        is_image |= path == "index.json" || path == "manifest.json";
    }
    Ok(is_image)
}

fn read_layout(layout: &Path, scratch: &Path) -> Result<LocalImage> {
    let read = |digest: &str| fs::read(verified_blob(layout, digest)?).step("read the image");
    let mut json = fs::read(layout.join("index.json"))
        .step("read index.json (save the image in the OCI format)")?;
    // Content addresses cannot form a cycle, so this ends.
    let manifest = loop {
        match serde_json::from_slice(&json).step("read the image's manifest")? {
            OciManifest::Image(manifest) => break manifest,
            OciManifest::ImageIndex(index) => {
                let digest = choose_platform(&index.manifests);
                json = read(&digest.ok_or(SandboxError::new(
                    "the archive has no image for Linux on this architecture",
                ))?)?;
            }
        }
    };
    let layers = manifest.layers.iter().map(|descriptor| {
        let blob = File::open(verified_blob(layout, &descriptor.digest)?).step("read a layer")?;
        PackedLayer::write(scratch, |out| layer::compress_archive(blob, out))
    });
    let config = read(&manifest.config.digest)?;
    Ok(LocalImage {
        layers: layers.collect::<Result<_>>()?,
        variables: parse_variables(&config)?,
        config,
    })
}

fn verified_blob(layout: &Path, digest: &str) -> Result<PathBuf> {
    let digest: Digest = digest.parse().step("read the image's manifest")?;
    let path = layout.join("blobs/sha256").join(digest.hex());
    let mut hasher = Hasher::default();
    File::open(&path)
        .and_then(|mut blob| io::copy(&mut blob, &mut hasher))
        .step(format_args!("read the blob {digest}"))?;
    if hasher.finish() == digest {
        Ok(path)
    } else {
        Err(SandboxError::new(format!(
            "the blob {digest} is corrupt. Save or download the image again"
        )))
    }
}
