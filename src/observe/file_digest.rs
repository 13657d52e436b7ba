//! The digest of one file. A run looks at an entry's files again at its turn, and the daemon at every pass, so a large
//! file is read again only when its inode says that it has been written to.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use sha2::{Digest, Sha256};

/// Smaller files are quick to read, and include those of `/proc` and `/sys`, whose times say nothing.
const LARGE: u64 = 256 << 10;
/// A second write within one tick of the file system's clock would leave the same times.
const COARSEST_TICK_SECONDS: i64 = 2;
const MOST_REMEMBERED: usize = 8192;

/// The change time cannot be set back, as the modification time can.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    inode: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self {
            inode: (file.dev(), file.ino()),
            size: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

struct Memory(BTreeMap<Version, [u8; 32]>);

pub fn of(path: &Path) -> io::Result<[u8; 32]> {
    static MEMORY: Mutex<Memory> = Mutex::new(Memory(BTreeMap::new()));
    let (now, file) = (chrono::Utc::now().timestamp(), File::open(path)?);
    MEMORY
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .digest(Version::of(&file.metadata()?), now, file)
}

impl Memory {
    fn digest(
        &mut self,
        version: Version,
        now: i64,
        mut content: impl Read,
    ) -> io::Result<[u8; 32]> {
        if let Some(digest) = self.0.get(&version) {
            return Ok(*digest);
        }
        let (mut hasher, mut buffer) = (Sha256::new(), [0; 32 << 10]);
        while let length @ 1.. = content.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        let digest = hasher.finalize().into();
        if version.size >= LARGE && now - version.changed.0 > COARSEST_TICK_SECONDS {
            if self.0.len() >= MOST_REMEMBERED {
                self.0.clear();
            }
            self.0.insert(version, digest);
        }
        Ok(digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a second look, at other content, notices it.
    fn reads_again(size: u64, age: i64, is_written_to: bool) -> bool {
        let version = |nanoseconds| Version {
            inode: (1, 2),
            size,
            changed: (1000, nanoseconds),
        };
        let mut memory = Memory(BTreeMap::new());
        let first = memory
            .digest(version(0), 1000 + age, &b"first"[..])
            .unwrap();
        first
            != memory
                .digest(version(is_written_to.into()), 2000, &b"other"[..])
                .unwrap()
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
