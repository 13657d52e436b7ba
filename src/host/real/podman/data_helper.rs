//! The second process of this program, which measures, copies, exchanges and deletes data.
//!
//! It takes one order as JSON, and answers in lines of JSON. A copy goes on only while its caller holds a lock on
//! the *lease*, so one that was killed leaves no work running.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Error, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rustix::fs::{AtFlags, CWD, RenameFlags, StatxAttributes, StatxFlags};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::program::copy_tree;
use crate::host::data::Extent;
use crate::host::real::atomic::{if_found, parent_of};

/// The first argument, by which the program knows that it is the helper.
pub const COMMAND: &str = "data-helper";

/// NFS, three kinds of SMB, FUSE, Ceph and 9P. Other machines may be writing there.
const NETWORK_FILE_SYSTEMS: [u32; 7] = [
    0x6969,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x6573_5546,
    0x00c3_6400,
    0x0102_1997,
];

/// What a file of a copy takes even if it shares its blocks.
const BYTES_OF_AN_ENTRY: u64 = 1024;

/// A task, and the file whose lock says that it is still wanted.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub task: Task,
    pub lease: PathBuf,
}

/// As the calls of `host::data`.
#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Measure(PathBuf),
    Prepare(PathBuf),
    Copy {
        dir: PathBuf,
        copy: PathBuf,
    },
    Exchange {
        dir: PathBuf,
        copy: PathBuf,
        inode: u64,
    },
    Remove {
        copy: PathBuf,
        inode: Option<u64>,
    },
}

/// One line of the answer.
#[derive(Serialize, Deserialize)]
pub(super) enum Line {
    Written(u64),
    Done(Json),
    Failed(String),
}

/// Carries out an order.
pub fn main(order: &str) -> ExitCode {
    let result =
        serde_json::from_str(order)
            .map_err(Error::other)
            .and_then(|Order { task, lease }| match task {
                Task::Measure(dir) => measure(&dir).map(|it| json!(it)),
                Task::Prepare(copy) => prepare(&copy).map(|()| Json::Null),
                Task::Copy { dir, copy: to } => copy(&dir, &to, &lease).map(Json::from),
                Task::Exchange { dir, copy, inode } => exchange(&dir, &copy, inode).map(Json::from),
                Task::Remove { copy, inode } => remove(&copy, inode).map(|()| Json::Null),
            });
    println!(
        "{}",
        json!(result.map_or_else(|cause| Line::Failed(cause.to_string()), Line::Done))
    );
    ExitCode::SUCCESS
}

fn measure(dir: &Path) -> io::Result<Extent> {
    let (own, above) = (dir.metadata()?, parent_of(dir));
    if !own.is_dir() {
        return Err(Error::other("it is no directory"));
    }
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::statfs(dir)?.f_type as u32)) {
        return Err(Error::other("it is on a network or FUSE file system"));
    }
    if is_mount_point(dir, above.metadata()?.dev())? {
        return Err(Error::other(
            "it is a file system of its own, so nothing can take its place: keep the data in a directory within it",
        ));
    }
    let (size, entries) = count(dir, own.dev())?;
    let needed = entries * BYTES_OF_AN_ENTRY + if has_reflinks(above) { 0 } else { size };
    Ok(Extent {
        size,
        needed,
        free: free_bytes(dir)?,
        device: own.dev(),
    })
}

fn is_mount_point(dir: &Path, device_above: u64) -> io::Result<bool> {
    let found = rustix::fs::statx(CWD, dir, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())?;
    Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        || dir.metadata()?.dev() != device_above)
}

/// The bytes and the entries in a tree. Its users still run, so a file may go while it is counted.
fn count(dir: &Path, device: u64) -> io::Result<(u64, u64)> {
    let (mut bytes, mut entries) = (0, 1);
    let listing = if_found(dir.read_dir())
        .map_err(|cause| Error::other(format!("cannot read {}: {cause}", dir.display())))?;
    for entry in listing.into_iter().flatten() {
        let entry = entry?;
        let Some(found) = if_found(entry.metadata())? else {
            continue;
        };
        // Each name of a file counts for its share, so that no table of inodes is needed.
        bytes += found.blocks() * 512
            / if found.is_dir() {
                1
            } else {
                found.nlink().max(1)
            };
        entries += 1;
        if found.is_dir() {
            if if_found(is_mount_point(&entry.path(), device))? == Some(true) {
                return Err(Error::other(format!(
                    "another file system is mounted in it, at {}",
                    entry.path().display()
                )));
            }
            let inner = count(&entry.path(), device)?;
            (bytes, entries) = (bytes + inner.0, entries + inner.1);
        }
    }
    Ok((bytes, entries))
}

fn has_reflinks(dir: &Path) -> bool {
    let files = tempfile::tempfile_in(dir)
        .ok()
        .zip(tempfile::tempfile_in(dir).ok());
    files.is_some_and(|(one, other)| rustix::fs::ioctl_ficlone(one, other).is_ok())
}

/// Containers seldom write as root, so the blocks that are kept for root do not count.
fn free_bytes(dir: &Path) -> io::Result<u64> {
    let found = rustix::fs::statvfs(dir)?;
    Ok(found.f_bavail * found.f_frsize)
}

fn prepare(copy: &Path) -> io::Result<()> {
    let store = parent_of(copy);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(store)?;
    if if_found(copy.symlink_metadata())?.is_some() {
        return Err(Error::other(format!("{} is in the way", copy.display())));
    }
    let (one, other) = (tempfile::tempdir_in(store)?, tempfile::tempdir_in(store)?);
    swap(one.path(), other.path()).map_err(|cause| {
        Error::other(format!(
            "its file system cannot exchange two directories: {cause}"
        ))
    })
}

fn swap(one: &Path, other: &Path) -> io::Result<()> {
    Ok(rustix::fs::renameat_with(
        CWD,
        one,
        CWD,
        other,
        RenameFlags::EXCHANGE,
    )?)
}

/// `cp` gets this lock too, so that a removal waits for one that has outlived its helper.
fn lock_store(copy: &Path) -> io::Result<File> {
    let store = File::open(parent_of(copy))?;
    store.lock()?;
    Ok(store)
}

fn copy(dir: &Path, copy: &Path, lease: &Path) -> io::Result<u64> {
    let (store, lease, free) = (lock_store(copy)?, File::open(lease)?, free_bytes(dir)?);
    let mut told = 0;
    copy_tree(dir, copy, store.try_clone()?, || {
        let written = free.saturating_sub(free_bytes(dir).unwrap_or(free));
        if written.abs_diff(told) > 16 << 20 {
            println!("{}", json!(Line::Written(written)));
            told = written;
        }
        lease.try_lock().is_err()
    })?;
    // Without this, a power cut leaves the copy's files empty.
    rustix::fs::syncfs(&store)?;
    Ok(copy.metadata()?.ino())
}

fn exchange(dir: &Path, copy: &Path, inode: u64) -> io::Result<Option<u64>> {
    let inode_at =
        |path: &Path| Ok::<_, Error>(if_found(path.symlink_metadata())?.map(|it| it.ino()));
    match (inode_at(dir)?, inode_at(copy)?) {
        (Some(live), _) if live == inode => {}
        (Some(_), Some(found)) if found == inode => swap(dir, copy)?,
        (None, Some(found)) if found == inode => fs::rename(copy, dir)?,
        _ => {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!(
                    "{} is gone, or is no longer the copy that was made",
                    copy.display()
                ),
            ));
        }
    }
    for path in [dir, copy] {
        File::open(parent_of(path))?.sync_all()?;
    }
    inode_at(copy)
}

fn remove(copy: &Path, inode: Option<u64>) -> io::Result<()> {
    let Some(_store) = if_found(lock_store(copy))? else {
        return Ok(());
    };
    if let Some(found) = if_found(copy.symlink_metadata())? {
        if inode.is_some_and(|it| it != found.ino()) {
            return Err(Error::other(format!(
                "{} is no longer the copy that was made, and is left",
                copy.display()
            )));
        }
        fs::remove_dir_all(copy)?;
    }
    // That fails while it has other copies.
    let _ = fs::remove_dir(parent_of(copy));
    Ok(())
}
