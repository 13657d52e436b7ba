//! Stores each long text once, in a file that is named by its digest. Those are mostly the content
//! of `files`, which would otherwise be repeated in a record, a transaction and every generation.
//! It also keeps each record small enough for the reserve.
//!
//! A text is written before the file that refers to it, and deleted after the last such file. An
//! interruption can thus leave a text that nothing needs, which the next sweep deletes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use crate::host::Result;
use crate::host::store::Store;
use crate::spec::fingerprint::sha256;

const FOLDER: &str = "texts";
/// A shorter text would take more room in a file of its own.
const SHORTEST: usize = 4096;
/// The only member of the object that stands for a text.
const REFERENCE: &str = "$text";
/// How that object starts. Within a string its quotes would be escaped.
const OPENING: &str = "{\"$text\":\"";

fn file_of(digest: &str) -> PathBuf {
    Path::new(FOLDER).join(digest)
}

/// Stores the long texts of a value, and puts references in their place.
pub fn take_out(store: &dyn Store, value: &mut Json) -> Result<()> {
    match value {
        Json::Array(items) => items.iter_mut().try_for_each(|it| take_out(store, it))?,
        Json::Object(members) => members
            .values_mut()
            .try_for_each(|it| take_out(store, it))?,
        Json::String(text) if text.len() >= SHORTEST => {
            let digest = sha256(&text);
            let path = file_of(&digest);
            // One that is damaged would spoil every later file too.
            if store.read(&path)?.as_deref() != Some(text.as_bytes()) {
                store.writer().write(&path, text.as_bytes())?;
            }
            *value = json!({REFERENCE: digest});
        }
        _ => {}
    }
    Ok(())
}

/// A stored file with its texts in place. It is empty, and so counts as damaged, if one is lost.
pub fn put_back(store: &dyn Store, stored: Vec<u8>) -> Result<Vec<u8>> {
    let mut whole = String::from_utf8(stored).unwrap_or_default();
    for digest in references(&whole) {
        match store.read(&file_of(&digest))? {
            Some(bytes) if sha256(&bytes) == digest => {
                let text = json!(String::from_utf8_lossy(&bytes));
                whole = whole.replace(&json!({REFERENCE: digest}).to_string(), &text.to_string());
            }
            _ => return Ok(Vec::new()),
        }
    }
    Ok(whole.into_bytes())
}

/// The digests that a stored file refers to.
fn references(stored: &str) -> BTreeSet<String> {
    let digests = stored
        .split(OPENING)
        .skip(1)
        .filter_map(|rest| rest.get(..64));
    digests
        .filter(|it| hex::decode(it).is_ok())
        .map(str::to_owned)
        .collect()
}

/// Deletes the texts that no file in these folders refers to.
pub fn sweep(store: &dyn Store, folders: &[&Path]) -> Result<()> {
    let mut spare = BTreeSet::from_iter(store.list(Path::new(FOLDER))?);
    for folder in folders {
        for name in store.list(folder)? {
            if spare.is_empty() {
                return Ok(());
            }
            let stored = store.read(&folder.join(name))?.unwrap_or_default();
            spare = &spare - &references(&String::from_utf8_lossy(&stored));
        }
    }
    spare
        .iter()
        .try_for_each(|digest| store.writer().remove(&file_of(digest)))
}
