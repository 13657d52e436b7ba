//! The listing of `snapshots`.

use std::path::PathBuf;

use anstyle::Style;
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::table::Table;
use crate::spec::values::bytes_in_words;
use crate::state::snapshots::{CopyKind, DataCopy};

/// One copy. The serialised names are a public interface.
#[derive(Serialize)]
pub struct SnapshotRow {
    id: u32,
    kind: CopyKind,
    source: String,
    time: DateTime<Utc>,
    size: Option<u64>,
    generation: Option<u32>,
    config_id: String,
    name: String,
    path: PathBuf,
}

impl From<DataCopy> for SnapshotRow {
    fn from(copy: DataCopy) -> Self {
        let DataCopy {
            id,
            kind,
            source,
            time,
            size,
            generation,
            owner,
            path,
            ..
        } = copy;
        Self {
            id,
            kind,
            source,
            time,
            size,
            generation,
            config_id: owner.config_id,
            name: owner.name,
            path,
        }
    }
}

/// The same, for a person.
pub fn table(rows: &[SnapshotRow]) -> String {
    if rows.is_empty() {
        return "There are no snapshots.\n".to_owned();
    }
    let mut table = Table::new([
        "ID",
        "KIND",
        "DATA",
        "TIME (UTC)",
        "SIZE",
        "GENERATION",
        "FOR",
    ]);
    for row in rows {
        let [size, generation] = [
            row.size.map(bytes_in_words),
            row.generation.map(|it| it.to_string()),
        ]
        .map(|it| it.unwrap_or("-".to_owned()));
        table.add(
            Style::new(),
            [
                row.id.to_string(),
                row.kind.to_string(),
                row.source.clone(),
                row.time.format("%F %T").to_string(),
                size,
                generation,
                row.name.clone(),
            ],
        );
    }
    table.render()
}
