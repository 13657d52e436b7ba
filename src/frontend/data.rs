//! The flags about snapshots, which the command line and the module share.

use clap::Args;

use crate::pipeline::converge::SnapshotWork;
use crate::plan::rollback::data::DataChoice;

/// What a rollback does about data.
#[derive(Args, Debug)]
pub struct DataArgs {
    /// Also restore the snapshots of the updates that are undone, and set the present data aside
    #[arg(long, conflicts_with = "keep_data")]
    data: bool,
    /// Leave the data as it is, although an update that is undone took a snapshot
    #[arg(long)]
    keep_data: bool,
}

impl DataArgs {
    /// What they ask for.
    pub fn choice(&self) -> DataChoice {
        match (self.data, self.keep_data) {
            (true, _) => DataChoice::Restore,
            (_, true) => DataChoice::Keep,
            _ => DataChoice::Unsaid,
        }
    }
}

/// What `snapshots` does in place of a listing.
#[derive(Args, Debug)]
pub struct SnapshotArgs {
    /// Give this one the place of its data, which is set aside; its users are stopped meanwhile
    #[arg(long, value_name = "ID", conflicts_with = "remove")]
    restore: Option<u32>,
    /// Delete this one for good
    #[arg(long, value_name = "ID")]
    remove: Option<u32>,
}

impl SnapshotArgs {
    /// `None` asks for the listing.
    pub fn work(&self) -> Option<SnapshotWork> {
        self.restore
            .map(SnapshotWork::Restore)
            .or(self.remove.map(SnapshotWork::Remove))
    }
}
