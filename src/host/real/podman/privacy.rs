//! Keeps what Podman stores and logs from telling other users a value.
//!
//! Podman logs a container's labels to the journal with each event, where members of `adm` read
//! them. A fingerprint or a config hash there would let them test guesses at a password. So those
//! two labels are encrypted on their way to Podman and decrypted on their way back, and the rest of
//! this program sees only the digests.
//!
//! The key lies beside Podman's default storage, and not in the state directory, whose loss must
//! restart nothing. A label that is not encrypted is taken as it is.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use super::{Podman, defaults, random};
use crate::host::real::atomic;
use crate::host::{Error, Result};
use crate::spec::fingerprint;
use crate::spec::names::label;
use crate::spec::realm::Realm;

/// Starts a label that is encrypted.
const SEALED: &str = "sealed:";
const NONCE_BYTES: usize = 24;
const KEY_BYTES: usize = 32;

type Labels = BTreeMap<String, String>;

/// The node's key.
pub struct LabelKey(XChaCha20Poly1305);

impl LabelKey {
    /// `None` if the node has none yet.
    fn read(path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = atomic::read(path)? else {
            return Ok(None);
        };
        match XChaCha20Poly1305::new_from_slice(&bytes) {
            Ok(cipher) => Ok(Some(Self(cipher))),
            Err(_) => Err(Error::file(
                "use",
                path,
                "it is damaged: restore it from a backup, or delete it",
            )),
        }
    }

    /// Encrypts the digests among these labels. A whole definition in `config_data` is there for
    /// the original role to read.
    pub fn seal(&self, mut labels: Labels) -> Result<Labels> {
        for (name, value) in &mut labels {
            let is_digest = name == label::CONFIG_HASH
                || (name == label::CONFIG_DATA && value.starts_with(fingerprint::PREFIX));
            if !is_digest {
                continue;
            }
            let nonce = random::<NONCE_BYTES>()?;
            let encrypted = self.0.encrypt(&nonce.into(), value.as_bytes());
            let encrypted = encrypted.map_err(|_| Error::new("cannot encrypt a label"))?;
            let text = BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &encrypted].concat());
            *value = format!("{SEALED}{text}");
        }
        Ok(labels)
    }

    fn decrypt(&self, text: &str) -> Option<String> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, encrypted) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        String::from_utf8(self.0.decrypt(nonce.into(), encrypted).ok()?).ok()
    }
}

/// Undoes `LabelKey::seal`. A label that was encrypted with another key is dropped.
fn unseal(key: Option<&LabelKey>, labels: &mut Labels) {
    for name in [label::CONFIG_DATA, label::CONFIG_HASH] {
        let Some(text) = labels.get(name).and_then(|it| it.strip_prefix(SEALED)) else {
            continue;
        };
        match key.and_then(|key| key.decrypt(text)) {
            Some(digest) => labels.insert(name.to_owned(), digest),
            None => labels.remove(name),
        };
    }
}

impl Podman {
    /// Decrypts the labels of what Podman has listed or inspected.
    pub(super) fn unseal<'a>(&self, all: impl IntoIterator<Item = &'a mut Labels>) -> Result<()> {
        let key = self.existing_key()?;
        for labels in all {
            unseal(key, labels);
        }
        Ok(())
    }

    /// That the node has no key is not remembered, since another process may make one.
    fn existing_key(&self) -> Result<Option<&LabelKey>> {
        if self.label_key.get().is_none()
            && let Some(key) = LabelKey::read(Path::new(&self.realm.key_file))?
        {
            self.label_key.get_or_init(|| key);
        }
        Ok(self.label_key.get())
    }

    /// The node's key. The first call on a node makes it, and closes the database.
    pub(super) async fn label_key(&self) -> Result<&LabelKey> {
        let path = Path::new(&self.realm.key_file);
        if let Some(key) = self.existing_key()? {
            return Ok(key);
        }
        close_database(&self.storage_dir().await?, &self.realm)?;
        atomic::create_dirs(atomic::parent_of(path), self.realm.dir_mode)?;
        atomic::write_new(path, &random::<KEY_BYTES>()?)?;
        self.existing_key()?
            .ok_or_else(|| Error::file("read", path, "it has vanished"))
    }
}

/// Podman 5 lets every user read its database, which holds every container's variables. It makes
/// the file anew after a reset, and SQLite gives its journal the same mode.
pub fn close_database(storage_dir: &Path, realm: &Realm) -> Result<()> {
    let mut dirs: Vec<PathBuf> = vec![storage_dir.to_owned(), storage_dir.join("libpod")];
    dirs.extend(defaults::path(&["engine", "static_dir"], realm));
    for path in dirs.iter().map(|dir| dir.join("db.sql")) {
        let metadata = path.metadata();
        if metadata.is_ok_and(|found| found.permissions().mode() & 0o077 != 0) {
            fs::set_permissions(&path, Permissions::from_mode(0o600))
                .map_err(|cause| Error::io("keep other users from reading", &path, cause))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(byte: u8) -> LabelKey {
        LabelKey(XChaCha20Poly1305::new(&[byte; KEY_BYTES].into()))
    }

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        let owned = pairs.iter().map(|(a, b)| (a.to_string(), b.to_string()));
        owned.collect()
    }

    #[test]
    fn only_the_key_gives_the_digests_back() {
        let plain = labels(&[
            ("config_data", "sha256:1234"),
            ("config_hash", "5678"),
            ("team", "sha256:db"),
        ]);
        let sealed = key(1).seal(plain.clone()).unwrap();
        assert!(!format!("{sealed:?}").contains("sha256:1234"));
        assert_ne!(sealed["config_hash"], "5678");
        assert_ne!(sealed, key(1).seal(plain.clone()).unwrap());

        let rest = labels(&[("team", "sha256:db")]);
        for (key, expected) in [(Some(key(1)), &plain), (Some(key(2)), &rest), (None, &rest)] {
            let mut found = sealed.clone();
            unseal(key.as_ref(), &mut found);
            assert_eq!(found, *expected);
        }
    }

    #[test]
    fn labels_of_earlier_releases_and_of_the_roles_stay_as_they_are() {
        let earlier = labels(&[("config_data", "sha256:1234"), ("config_hash", "5678")]);
        let mut found = earlier.clone();
        unseal(Some(&key(1)), &mut found);
        assert_eq!(found, earlier);

        let legacy = labels(&[("config_data", "{'image': 'a'}")]);
        assert_eq!(key(1).seal(legacy.clone()).unwrap(), legacy);
    }
}
