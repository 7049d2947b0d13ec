//! Prepares a VM's disks.
//!
//! Everything that the VM only reads is on one disk. Its partitions are EROFS images in separate
//! files: berth, the kernel's modules, the layers from the top down, and the agent. A VMDK
//! descriptor joins the files, so nothing is copied.
//!
//! mkfs.erofs recurses over a tree, and fills in holes. So a layer with long paths or large holes
//! stays packed in its partition, and the VM unpacks it.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use berth_protocol::image::Layer;
use gptman::{GPT, GPTPartitionEntry};
use serde::{Deserialize, Serialize};

use super::{BootRequest, MicrovmRuntime, kernel};
use crate::cancel;
use crate::disk::Space;
use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step};
use crate::layer::{self, Ownership, UnpackStats};
use crate::mounts::{MountGuard, bind_file};
use crate::supervisor::Config;
use crate::tools::{Tools, copy_program};

/// The descriptor of the read-only disk.
pub(super) const READ_ONLY: &str = "layers.vmdk";
/// The disk for the writable layer.
pub(super) const WRITABLE: &str = "writable";
/// A disk with no filesystem. The VM writes each checkpoint at its start.
pub(super) const OUTBOX: &str = "outbox";

/// A layer's partition, in that layer's folder.
const IMAGE: &str = "disk.erofs";
/// Exists beside [`IMAGE`] if the partition has the packed layer. It contains a [`Packed`] in JSON.
const PACKED: &str = "packed.json";

const MAX_EROFS_PATH_BYTES: usize = 1024;
/// A layer may have this many bytes of holes, plus an eighth of its size.
const MAX_EROFS_HOLE_BYTES: u64 = 4 << 20;

const VMDK_HEADER: &str = r#"# Disk DescriptorFile
version=1
CID=0
parentCID=ffffffff
createType="monolithicFlat"
"#;

const SECTOR: u64 = 512;
/// Room for the partition table, at each end of the disk.
const TABLE_SECTORS: u64 = 64;
/// A partition table has 128 entries, and three are not layers.
const MAX_LAYERS: usize = 125;

#[derive(Serialize, Deserialize)]
struct Packed {
    layer: Layer,
    unpacked_bytes: u64,
}

const MAKE_IMAGE: &str = "make a disk image of a layer";

/// Replaces the files of an unpacked layer with its partition.
pub(super) fn convert_layer(dir: &Path, stats: UnpackStats) -> Result<()> {
    if suits_erofs(stats) {
        return convert_to_erofs(dir);
    }
    replace_with_image(dir, |tree, image| {
        let image = File::create(image).step(MAKE_IMAGE)?;
        let layer = layer::repack(tree, Ownership::Vm, &image)?;
        image.set_len(layer.bytes.next_multiple_of(SECTOR)).step(MAKE_IMAGE)?;
        let packed = serde_json::json!(Packed { layer, unpacked_bytes: stats.bytes });
        fs::write(dir.join(PACKED), packed.to_string()).step(MAKE_IMAGE)
    })
}

fn suits_erofs(stats: UnpackStats) -> bool {
    stats.max_path_bytes <= MAX_EROFS_PATH_BYTES
        && stats.hole_bytes <= MAX_EROFS_HOLE_BYTES + stats.bytes / 8
}

/// Replaces the contents of a folder with one EROFS image of it.
fn convert_to_erofs(dir: &Path) -> Result<()> {
    replace_with_image(dir, |tree, image| {
        let log = dir.with_extension("log");
        let mut command = Command::new("mkfs.erofs");
        // A compact inode would lose the file's modification time.
        command.args(["--quiet", "-Eforce-inode-extended"]).args([image, tree]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).step(MAKE_IMAGE)?);
        let status = command.spawn().and_then(|mut child| cancel::wait(&mut child));
        let stderr = fs::read(&log).step(MAKE_IMAGE)?;
        fs::remove_file(log).step(MAKE_IMAGE)?;
        if status.step(format_args!("{MAKE_IMAGE} with mkfs.erofs"))?.success() {
            return Ok(());
        }
        let stderr = String::from_utf8_lossy(&stderr);
        Err(SandboxError::new(format!("cannot {MAKE_IMAGE}: {stderr:.2000}")))
    })
}

/// Moves the folder's files aside, and calls `make` with their new path and the path for the image.
fn replace_with_image(dir: &Path, make: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<()> {
    let tree = dir.with_extension("tree");
    fs::rename(dir, &tree).and_then(|()| fs::create_dir(dir)).step(MAKE_IMAGE)?;
    make(&tree, &dir.join(IMAGE))?;
    berth_tree::remove(tree).step(MAKE_IMAGE)
}

fn read_packed(dir: &Path) -> std::io::Result<Option<Packed>> {
    let path = dir.join(PACKED);
    path.try_exists()?.then(|| Ok(serde_json::from_slice(&fs::read(path)?)?)).transpose()
}

/// Creates the image with berth's program and libraries in `dir`.
pub(super) fn create_tools_image(tools: &Tools, dir: &Path) -> Result<()> {
    fs::create_dir(dir)
        .and_then(|()| File::create(dir.join("agent")))
        .step("make a folder for berth's program")?;
    tools.copy_to(dir).and_then(|()| convert_to_erofs(dir))
}

/// A cache of the images of agents' programs, by each program's inode and change time.
#[derive(Default)]
pub(super) struct AgentImages(Mutex<HashMap<(u64, i64), PathBuf>>);

impl AgentImages {
    fn get_or_create(&self, program: &Path, tools: &Path) -> Result<PathBuf> {
        let metadata = fs::metadata(program).step(format_args!("read {}", program.display()))?;
        let mut cache = crate::thread::lock(&self.0);
        let dir = tools.join(cache.len().to_string());
        if !cache.contains_key(&(metadata.ino(), metadata.ctime())) {
            fs::create_dir_all(&dir).step("make a folder for the agent's program")?;
            copy_program(program, &dir.join("agent")).and_then(|()| convert_to_erofs(&dir))?;
        }
        Ok(cache.entry((metadata.ino(), metadata.ctime())).or_insert(dir.join(IMAGE)).clone())
    }
}

/// Puts every file that QEMU opens in `dir`. The calling thread must have its own mount
/// namespace. Returns the request for the VM's init, the [`OUTBOX`], and the mounts.
pub(super) fn prepare(
    runtime: &MicrovmRuntime,
    config: &Config,
    dir: &Path,
    spec: &SandboxSpec,
    (uid, gid): (u32, u32),
    Space { bytes, files }: Space,
) -> Result<(BootRequest, File, Vec<MountGuard>)> {
    const STEP: &str = "lay out the virtual machine's disks";
    let tools = config.tools_dir();
    let mut layers = spec.layer_dirs(&config.layers);
    layers.extend(spec.agent_layer.map(|digest| config.layers.join(digest.hex())));
    if layers.len() > MAX_LAYERS {
        return Err(SandboxError::new(format!(
            "the image and the checkpoint have more than the limit of {MAX_LAYERS} layers"
        )));
    }
    let agent = spec
        .agent_program
        .as_ref()
        .map(|program| runtime.agent_images.get_or_create(program, &tools))
        .transpose()?;
    let packed = layers
        .iter()
        .map(|layer| read_packed(layer))
        .collect::<std::io::Result<Vec<_>>>()
        .step(STEP)?;
    let unpacked_bytes: u64 = packed.iter().flatten().map(|packed| packed.unpacked_bytes).sum();
    let packed = packed.into_iter().map(|packed| packed.map(|packed| packed.layer)).collect();
    let boot = BootRequest {
        layers: packed,
        has_agent: agent.is_some(),
        has_agent_layer: spec.agent_layer.is_some(),
        has_docker: spec.docker,
        limits: spec.limits,
    };

    // These are bind mounts, because the kernel's folder may be on another filesystem, which a hard
    // link cannot reach.
    let mut mounts = Vec::new();
    let mut bind = |file: &Path, name: &str| {
        let target = dir.join(name);
        File::create(&target)
            .and_then(|_| bind_file(file, &target))
            .map(|()| mounts.push(MountGuard(target)))
    };
    let kernel = &runtime.settings.kernel;
    for name in [kernel::KERNEL, kernel::INITRD] {
        bind(&kernel.join(name), name).step(STEP)?;
    }
    let images = [tools.join(IMAGE), kernel.join(kernel::MODULES)].into_iter();
    let mut sectors = Vec::new();
    for (number, image) in
        images.chain(layers.iter().map(|layer| layer.join(IMAGE))).chain(agent).enumerate()
    {
        bind(&image, &number.to_string()).step(STEP)?;
        sectors.push(fs::metadata(image).step(STEP)?.len() / SECTOR);
    }
    write_descriptor(dir, &sectors)?;

    // The layers that the VM unpacks do not count against its limit.
    let usable = Space { bytes: bytes + unpacked_bytes, files: files + unpacked_bytes / 4096 };
    runtime.templates.write(&File::create_new(dir.join(WRITABLE)).step(STEP)?, usable, dir)?;
    let outbox = File::create_new(dir.join(OUTBOX)).step(STEP)?;
    // Data that cannot be compressed grows a little in a layer.
    outbox.set_len((bytes + bytes / 8).next_multiple_of(1 << 20)).step(STEP)?;
    for path in [WRITABLE, OUTBOX].map(|name| dir.join(name)) {
        chown(&path, Some(uid), Some(gid))
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o600)))
            .step(STEP)?;
    }
    Ok((boot, outbox, mounts))
}

/// Writes the partition table and the VMDK descriptor of a disk whose partitions are the files
/// named 0, 1, 2 and so on. `sectors` has their lengths.
fn write_descriptor(dir: &Path, sectors: &[u64]) -> Result<()> {
    const STEP: &str = "write the virtual machine's partition table";
    let tail = TABLE_SECTORS + sectors.iter().sum::<u64>();
    let mut file = File::create_new(dir.join("table")).step(STEP)?;
    file.set_len((tail + TABLE_SECTORS) * SECTOR).step(STEP)?;
    let mut table = GPT::new_from(&mut file, SECTOR, [0xbe; 16]).step(STEP)?;
    let mut descriptor = VMDK_HEADER.to_owned();
    writeln!(descriptor, "RW {TABLE_SECTORS} FLAT \"table\" 0").step(STEP)?;
    let mut starting_lba = TABLE_SECTORS;
    for (number, length) in (0..).zip(sectors) {
        table[u32::from(number) + 1] = GPTPartitionEntry {
            partition_type_guid: [0xbe; 16],
            unique_partition_guid: [number + 1_u8; 16],
            starting_lba,
            ending_lba: starting_lba + length - 1,
            ..GPTPartitionEntry::empty()
        };
        starting_lba += length;
        writeln!(descriptor, "RW {length} FLAT \"{number}\" 0").step(STEP)?;
    }
    writeln!(descriptor, "RW {TABLE_SECTORS} FLAT \"table\" {tail}").step(STEP)?;
    table
        .write_into(&mut file)
        .and_then(|_| GPT::write_protective_mbr_into(&mut file, SECTOR))
        .step(STEP)?;
    fs::write(dir.join(READ_ONLY), descriptor).step(STEP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_with_long_paths_or_large_holes_stays_packed() {
        let suits = |max_path_bytes, hole_bytes| {
            suits_erofs(UnpackStats { bytes: 80 << 20, hole_bytes, max_path_bytes })
        };
        assert!(suits(1024, 14 << 20));
        assert!(!suits(1025, 0) && !suits(10, 15 << 20));
    }
}
