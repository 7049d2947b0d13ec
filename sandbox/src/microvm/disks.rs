//! A virtual machine's disks.
//!
//! All that it only reads is one disk, whose partitions are EROFS images in files of their own:
//! berth, the kernel's modules, the layers from the top down, and the agent. A VMDK descriptor
//! joins them, so nothing is copied.
//!
//! mkfs.erofs recurses over a tree, and fills in holes. A layer that it would do badly stays packed
//! in its partition, and the machine unpacks it.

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

use super::{Boot, kernel};
use crate::cancel;
use crate::disk::Space;
use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step};
use crate::layer::{self, Ownership, Unpacked};
use crate::mounts::{Mount, bind_file};
use crate::supervisor::Supervisor;
use crate::tools::{Tools, copy_program};

pub(super) const READ_ONLY: &str = "layers.vmdk";
/// Holds the writable layer.
pub(super) const WRITABLE: &str = "writable";
/// Has no filesystem. The machine writes each checkpoint to its start.
pub(super) const OUTBOX: &str = "outbox";

/// A layer's partition, in that layer's folder.
const IMAGE: &str = "disk.erofs";
/// Beside it, if the partition holds the packed layer: a [`Packed`] in JSON.
const PACKED: &str = "packed.json";

const MAX_EROFS_PATH_BYTES: usize = 1024;
/// On top of an eighth of the layer's size.
const MAX_EROFS_HOLE_BYTES: u64 = 4 << 20;

const SECTOR: u64 = 512;
/// Room for the partition table, at each end of the disk.
const TABLE_SECTORS: u64 = 64;
/// A table has 128 partitions.
const MAX_LAYERS: usize = 125;

#[derive(Serialize, Deserialize)]
struct Packed {
    layer: Layer,
    unpacked_bytes: u64,
}

const MAKE_IMAGE: &str = "make a disk image of a layer";

/// Replaces the files of an unpacked layer with its partition.
pub(crate) fn turn_layer_into_disk(folder: &Path, unpacked: Unpacked) -> Result<()> {
    let max_hole_bytes = MAX_EROFS_HOLE_BYTES + unpacked.bytes / 8;
    if unpacked.max_path_bytes <= MAX_EROFS_PATH_BYTES && unpacked.hole_bytes <= max_hole_bytes {
        return turn_into_disk(folder);
    }
    replace_with_image(folder, |tree, image| {
        let image = File::create(image).step(MAKE_IMAGE)?;
        let layer = layer::repack(tree, Ownership::Machine, &image)?;
        image.set_len(layer.bytes.next_multiple_of(SECTOR)).step(MAKE_IMAGE)?;
        let packed = serde_json::json!(Packed { layer, unpacked_bytes: unpacked.bytes });
        fs::write(folder.join(PACKED), packed.to_string()).step(MAKE_IMAGE)
    })
}

/// Replaces what a folder holds with one EROFS image of it.
fn turn_into_disk(folder: &Path) -> Result<()> {
    replace_with_image(folder, |tree, image| {
        let log = folder.with_extension("log");
        let mut command = Command::new("mkfs.erofs");
        // A compact inode has no time of its own.
        command.args(["--quiet", "-Eforce-inode-extended"]).args([image, tree]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).step(MAKE_IMAGE)?);
        let status = command.spawn().and_then(|mut child| cancel::wait(&mut child));
        let said =
            fs::read(&log).and_then(|said| fs::remove_file(log).map(|()| said)).step(MAKE_IMAGE)?;
        match status.step(format_args!("{MAKE_IMAGE} with mkfs.erofs"))?.success() {
            true => Ok(()),
            false => Err(SandboxError::new(format!(
                "cannot {MAKE_IMAGE}: {:.2000}",
                String::from_utf8_lossy(&said)
            ))),
        }
    })
}

/// `make` gets the folder's files at another path, and the path for the image.
fn replace_with_image(folder: &Path, make: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<()> {
    let tree = folder.with_extension("tree");
    fs::rename(folder, &tree).and_then(|()| fs::create_dir(folder)).step(MAKE_IMAGE)?;
    make(&tree, &folder.join(IMAGE))?;
    berth_tree::remove(tree).step(MAKE_IMAGE)
}

fn read_packed(folder: &Path) -> std::io::Result<Option<Packed>> {
    let path = folder.join(PACKED);
    path.try_exists()?.then(|| Ok(serde_json::from_slice(&fs::read(path)?)?)).transpose()
}

pub(crate) fn pack_tools(tools: &Tools, folder: &Path) -> Result<()> {
    fs::create_dir(folder)
        .and_then(|()| File::create(folder.join("agent")))
        .step("make a folder for berth's program")?;
    tools.copy_to(folder).and_then(|()| turn_into_disk(folder))
}

/// The images of agents' programs, by the inode and the change time of each.
#[derive(Default)]
pub(crate) struct Programs(Mutex<HashMap<(u64, i64), PathBuf>>);

impl Programs {
    fn image_of(&self, program: &Path, tools: &Path) -> Result<PathBuf> {
        let found = fs::metadata(program).step(format_args!("read {}", program.display()))?;
        let mut made = crate::error::lock(&self.0);
        let folder = tools.join(made.len().to_string());
        if !made.contains_key(&(found.ino(), found.ctime())) {
            fs::create_dir_all(&folder).step("make a folder for the agent's program")?;
            copy_program(program, &folder.join("agent")).and_then(|()| turn_into_disk(&folder))?;
        }
        Ok(made.entry((found.ino(), found.ctime())).or_insert(folder.join(IMAGE)).clone())
    }
}

/// Puts all that QEMU opens in the folder, in the calling thread's mount namespace. Also returns
/// the outbox, and the mounts.
pub(super) fn lay_out(
    supervisor: &Supervisor,
    kernel: &Path,
    folder: &Path,
    sandbox: &SandboxSpec,
    (uid, gid): (u32, u32),
    Space { bytes, files }: Space,
) -> Result<(Boot, File, Vec<Mount>)> {
    const STEP: &str = "lay out the virtual machine's disks";
    let (tools, layers) = (supervisor.config.tools(), sandbox.stack_in(&supervisor.config.layers));
    if layers.len() > MAX_LAYERS {
        return Err(SandboxError::new(format!(
            "the image and the checkpoint have more than the limit of {MAX_LAYERS} layers"
        )));
    }
    let agent = sandbox
        .agent_program
        .as_ref()
        .map(|program| supervisor.programs.image_of(program, &tools))
        .transpose()?;
    let packed = layers
        .iter()
        .map(|layer| read_packed(layer))
        .collect::<std::io::Result<Vec<_>>>()
        .step(STEP)?;
    let unpacked_bytes: u64 = packed.iter().flatten().map(|packed| packed.unpacked_bytes).sum();
    let packed = packed.into_iter().map(|packed| packed.map(|packed| packed.layer)).collect();
    let boot = Boot { layers: packed, has_agent: agent.is_some(), limits: sandbox.limits };

    // The kernel's folder may be on another filesystem, so a link would not do.
    let mut mounts = Vec::new();
    let mut show = |file: &Path, name: &str| {
        let target = folder.join(name);
        File::create(&target)
            .and_then(|_| bind_file(file, &target))
            .map(|()| mounts.push(Mount(target)))
    };
    for name in [kernel::KERNEL, kernel::INITRD] {
        show(&kernel.join(name), name).step(STEP)?;
    }
    let images = [tools.join(IMAGE), kernel.join(kernel::MODULES)].into_iter();
    let mut sectors = Vec::new();
    for (number, image) in
        images.chain(layers.iter().map(|layer| layer.join(IMAGE))).chain(agent).enumerate()
    {
        show(&image, &number.to_string()).step(STEP)?;
        sectors.push(fs::metadata(image).step(STEP)?.len() / SECTOR);
    }
    join(folder, &sectors)?;

    // The layers that the machine unpacks do not count against its limit.
    let usable = Space { bytes: bytes + unpacked_bytes, files: files + unpacked_bytes / 4096 };
    supervisor.disks.templates.write(
        &File::create_new(folder.join(WRITABLE)).step(STEP)?,
        usable,
        folder,
    )?;
    let outbox = File::create_new(folder.join(OUTBOX)).step(STEP)?;
    // What cannot be compressed grows a little.
    outbox.set_len((bytes + bytes / 8).next_multiple_of(1 << 20)).step(STEP)?;
    for path in [WRITABLE, OUTBOX].map(|name| folder.join(name)) {
        chown(&path, Some(uid), Some(gid))
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o600)))
            .step(STEP)?;
    }
    Ok((boot, outbox, mounts))
}

/// Describes a disk whose partitions are the files named 0, 1, 2 and so on, which have these
/// lengths.
fn join(folder: &Path, sectors: &[u64]) -> Result<()> {
    const STEP: &str = "write the virtual machine's partition table";
    let tail = TABLE_SECTORS + sectors.iter().sum::<u64>();
    let mut file = File::create_new(folder.join("table")).step(STEP)?;
    file.set_len((tail + TABLE_SECTORS) * SECTOR).step(STEP)?;
    let mut table = GPT::new_from(&mut file, SECTOR, [0xbe; 16]).step(STEP)?;
    let mut descriptor = format!(
        "# Disk DescriptorFile\nversion=1\nCID=0\nparentCID=ffffffff\ncreateType=\"monolithicFlat\"\n\
         RW {TABLE_SECTORS} FLAT \"table\" 0\n"
    );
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
    fs::write(folder.join(READ_ONLY), descriptor).step(STEP)
}
