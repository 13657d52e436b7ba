//! Stores each long text of the generations once, in a file that is named by its digest. Those are
//! mostly the content of `files`, which would otherwise be repeated in every generation.
//!
//! A text is written before the file that refers to it, and deleted after the last such file. An
//! interruption can thus leave a text that nothing needs, which the next sweep deletes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use crate::host::Result;
use crate::host::store::Store;
use crate::spec::fingerprint::sha256;

const FOLDER: &str = "generations/texts";

/// A shorter text would take more room in a file of its own.
const SHORTEST: usize = 4096;

/// The member of a file that lists the digests which it refers to.
const LIST: &str = "texts";

/// The only member of the object that stands for a text.
const REFERENCE: &str = "$text";

fn file_of(digest: &str) -> PathBuf {
    Path::new(FOLDER).join(digest)
}

/// Stores the long texts of an object, and puts references in their place.
pub fn take_out(store: &dyn Store, object: &mut Json) -> Result<()> {
    let mut digests = BTreeSet::new();
    visit(object, &mut |value| {
        let Some(text) = value.as_str().filter(|text| text.len() >= SHORTEST) else {
            return Ok(());
        };
        let digest = sha256(text);
        let path = file_of(&digest);
        // One that is damaged would spoil every later generation too.
        if store.read(&path)?.as_deref() != Some(text.as_bytes()) {
            store.writer().write(&path, text.as_bytes())?;
        }
        *value = json!({REFERENCE: digest});
        digests.insert(digest);
        Ok(())
    })?;
    object[LIST] = json!(digests);
    Ok(())
}

/// Undoes [`take_out`]. A text that is lost or damaged stays a reference, which no field takes.
pub fn put_back(store: &dyn Store, object: &mut Json) -> Result<()> {
    let listed = listed(object);
    visit(object, &mut |value| {
        if let Some(digest) = value.get(REFERENCE).and_then(Json::as_str)
            && listed.contains(digest)
            && let Some(bytes) = store.read(&file_of(digest))?
            && sha256(&bytes) == digest
        {
            *value = String::from_utf8_lossy(&bytes).into();
        }
        Ok(())
    })
}

/// The digests of the texts that an object refers to.
pub fn listed(object: &Json) -> BTreeSet<String> {
    serde_json::from_value(object[LIST].clone()).unwrap_or_default()
}

/// Deletes every text but these.
pub fn sweep(store: &dyn Store, needed: &BTreeSet<String>) -> Result<()> {
    for digest in store.list(Path::new(FOLDER))? {
        if !needed.contains(&digest) {
            store.writer().remove(&file_of(&digest))?;
        }
    }
    Ok(())
}

/// Calls `change` on every value, the inner ones first.
fn visit(value: &mut Json, change: &mut impl FnMut(&mut Json) -> Result<()>) -> Result<()> {
    match value {
        Json::Array(items) => items.iter_mut().try_for_each(|it| visit(it, change))?,
        Json::Object(members) => members.values_mut().try_for_each(|it| visit(it, change))?,
        _ => {}
    }
    change(value)
}
