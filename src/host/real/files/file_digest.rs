//! The digest of one file.
//!
//! A run looks at an entry's files again at its turn, and the daemon at every pass. So a large file
//! is read again only when its inode says that it has been written to.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sha2::{Digest, Sha256};

use crate::host::real::background::Checkpoint;

/// Smaller files are quick to read, and include those of `/proc` and `/sys`, whose times say
/// nothing.
const LARGE: u64 = 256 << 10;
/// A second write within one tick of the file system's clock would leave the same times.
const COARSEST_TICK_SECONDS: i64 = 2;
const MOST_REMEMBERED: usize = 8192;

type FileDigest = [u8; 32];

/// One state of one file. It has the change time, which cannot be set back as the modification
/// time can.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    device: u64,
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.len(),
            changed_seconds: file.ctime(),
            changed_nanoseconds: file.ctime_nsec(),
        }
    }
}

/// The digests of large files. It is never locked during a read, which may hang.
struct Cache(Mutex<BTreeMap<Version, FileDigest>>);

/// The SHA-256 of a file's content.
pub fn of(path: &Path, checkpoint: Checkpoint) -> io::Result<FileDigest> {
    static CACHE: Cache = Cache::new();
    let now = chrono::Utc::now().timestamp();
    let file = File::open(path)?;
    CACHE.digest(Version::of(&file.metadata()?), now, file, checkpoint)
}

impl Cache {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<Version, FileDigest>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn digest(
        &self,
        version: Version,
        now: i64,
        content: impl Read,
        checkpoint: Checkpoint,
    ) -> io::Result<FileDigest> {
        if let Some(digest) = self.known().get(&version) {
            return Ok(*digest);
        }
        let mut hasher = Sha256::new();
        feed(&mut hasher, content, checkpoint)?;
        let digest = hasher.finalize().into();
        if version.size >= LARGE && now - version.changed_seconds > COARSEST_TICK_SECONDS {
            let mut known = self.known();
            if known.len() >= MOST_REMEMBERED {
                known.clear();
            }
            known.insert(version, digest);
        }
        Ok(digest)
    }
}

/// Adds all of some content to a digest.
pub fn feed(hasher: &mut Sha256, mut content: impl Read, checkpoint: Checkpoint) -> io::Result<()> {
    let mut buffer = [0; 32 << 10];
    loop {
        checkpoint()?;
        let length = content.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        hasher.update(&buffer[..length]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(size: u64, changed_nanoseconds: i64) -> Version {
        Version {
            device: 1,
            inode: 2,
            size,
            changed_seconds: 1000,
            changed_nanoseconds,
        }
    }

    /// Whether a second look, at other content, notices it.
    fn reads_again(size: u64, age: i64, is_written_to: bool) -> bool {
        let cache = Cache::new();
        let wanted = || Ok(());
        let first = cache.digest(version(size, 0), 1000 + age, &b"first"[..], &wanted);
        let later = version(size, is_written_to.into());
        let second = cache.digest(later, 2000, &b"other"[..], &wanted);
        first.unwrap() != second.unwrap()
    }

    #[test]
    fn only_a_large_settled_and_untouched_file_is_not_read_again() {
        assert!(!reads_again(LARGE, 60, false));
        assert!(reads_again(LARGE, 60, true));
        assert!(reads_again(LARGE - 1, 60, false));
        assert!(reads_again(LARGE, COARSEST_TICK_SECONDS, false));
        assert!(reads_again(LARGE, -60, false));
    }
}
