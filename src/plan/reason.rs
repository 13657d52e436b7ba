//! Why an entry is changed, or left alone.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use crate::host::container::{ContainerState, short_id};
use crate::observe::Address;
use crate::observe::claims::Claim;
use crate::observe::rivals::Rival;
use crate::spec::realm::Realm;
use crate::spec::resource::ResourceId;
use crate::state::HoldReason;

/// The reason that a report gives for an entry. Its text is for people alone.
#[derive(Clone, Debug, Default, PartialEq, strum::Display)]
pub enum Reason {
    // Why nothing is done.
    #[default]
    #[strum(to_string = "it is up to date")]
    UpToDate,
    #[strum(to_string = "it has run")]
    HasRun,
    #[strum(to_string = "it is running")]
    Running,
    #[strum(to_string = "held: {0}")]
    Held(Explained),
    #[strum(to_string = "it is managed by {0}")]
    ManagedBy(Holder),
    #[strum(to_string = "the daemon does not repeat a job")]
    NotRepeated,
    #[strum(to_string = "there is nothing to restore")]
    NothingToRestore,
    #[strum(to_string = "its container is not the one that was applied")]
    NotAsApplied,
    #[strum(to_string = "a replacement is unfinished")]
    ReplacementUnfinished,
    #[strum(to_string = "{0} is not running")]
    TargetDown(String),
    #[strum(to_string = "there is no such container")]
    NoSuchContainer,
    #[strum(to_string = "this step has no such container")]
    NotInStep,
    #[strum(to_string = "it is installed")]
    Installed,

    #[strum(to_string = "it was made elsewhere, and is used as it is")]
    UsedAsItIs,
    #[strum(to_string = "it has no network of its own")]
    NoNetwork,
    #[strum(to_string = "it is not on the node")]
    NotThere,
    #[strum(to_string = "it stays")]
    Stays,

    // Why a container or a resource is made.
    #[strum(to_string = "it is new")]
    New,
    #[strum(to_string = "its container is gone")]
    ContainerGone,
    #[strum(to_string = "{0} changed")]
    Changed(Names),
    #[strum(to_string = "its fingerprint changed")]
    FingerprintChanged,
    #[strum(to_string = "its definition or its files changed")]
    SomethingChanged,
    #[strum(to_string = "its files changed")]
    FilesChanged,
    #[strum(to_string = "it has no readable config_data label")]
    Unlabelled,
    #[strum(to_string = "{0}")]
    NewImage(NewImage),
    #[strum(to_string = "it shares with {0}, which is replaced")]
    PartnerReplaced(String),
    #[strum(to_string = "it is attached to the network {0}, which is made again")]
    NetworkReplaced(String),
    #[strum(to_string = "it is gone")]
    ResourceGone,
    #[strum(to_string = "its container is stuck ({0})")]
    Stuck(ContainerState),
    #[strum(to_string = "it says `recreate`")]
    Recreate,
    #[strum(to_string = "taken over from {0}")]
    TakenOver(Holder),
    #[strum(to_string = "it runs another command than its file gives")]
    OtherCommand,
    #[strum(to_string = "its network has another subnet than its file gives")]
    OtherSubnet,
    #[strum(to_string = "it takes the place of the container {0}")]
    MovesToQuadlet(String),
    #[strum(to_string = "it was a service")]
    WasService,

    // Why a service is started, or its unit changed.
    #[strum(to_string = "it shares with {0}, which has started anew")]
    OwnerRestarted(String),
    #[strum(to_string = "it keeps restarting")]
    KeepsRestarting,
    #[strum(to_string = "it runs outside its unit")]
    OutsideUnit,
    #[strum(to_string = "it is paused")]
    Paused,
    #[strum(to_string = "its unit has failed")]
    UnitFailed,
    #[strum(to_string = "it is not running")]
    NotRunning,
    #[strum(to_string = "it is unhealthy")]
    Unhealthy,
    #[strum(to_string = "it matches its definition")]
    Matches,
    #[strum(to_string = "only its unit differs")]
    UnitDiffers,
    #[strum(to_string = "only its installed files differ")]
    InstalledFilesDiffer,
    #[strum(to_string = "systemd has no unit for it")]
    NotGenerated,
    #[strum(to_string = "its unit file is missing")]
    UnitMissing,
    #[strum(to_string = "its unit is disabled")]
    UnitDisabled,
    #[strum(to_string = "it has a legacy healthcheck timer")]
    LegacyTimer,
    #[strum(to_string = "it has no place in the shutdown order")]
    Unordered,

    #[strum(to_string = "its timer or its unit is missing, off or outdated")]
    ScheduleDiffers,
    #[strum(to_string = "it no longer has a schedule")]
    NoLongerScheduled,
    #[strum(to_string = "its container has lost a network, or its copy of a secret")]
    LostResource,

    // Why a job, an exec or a handler runs.
    #[strum(to_string = "it has not run yet")]
    NotRunYet,
    #[strum(to_string = "its last run failed")]
    LastRunFailed,
    #[strum(to_string = "it runs on stored copies of its files")]
    OnStoredInputs,
    #[strum(to_string = "it stopped with a mount, which is back")]
    MountIsBack,
    #[strum(to_string = "the update that it ran for has gone back")]
    WorkUndone,
    #[strum(to_string = "its last run failed, with exit code {0}")]
    LastExitCode(i32),
    #[strum(to_string = "its last run was not seen to end")]
    EndUnseen,
    #[strum(to_string = "it was created and did not run to its end")]
    CutOff,
    #[strum(to_string = "an earlier run left it running")]
    LeftRunning,
    #[strum(to_string = "its result was not collected")]
    Uncollected,
    #[strum(to_string = "{0} has a new container")]
    TargetReplaced(String),
    #[strum(to_string = "it says `run: always`")]
    RunAlways,
    #[strum(to_string = "converged work is rerun")]
    Rerun,
    #[strum(to_string = "notified by {0}")]
    Notified(Names),
    #[strum(to_string = "notified by {0}; it stays queued for the next run")]
    StaysQueued(Names),
    /// The scheduler's account of the edges that call for an entry, or that keep it back.
    #[strum(to_string = "{0}")]
    Edges(String),

    // Why anything else is done.
    #[strum(to_string = "going back: {0}")]
    GoingBack(Box<Reason>),
    #[strum(to_string = "going back: it was not there then")]
    NotInGeneration,
    #[strum(to_string = "no kept generation or container needs it")]
    Unneeded,
    #[strum(to_string = "{0} is the log of a container that is gone")]
    LogLeftOver(Shown),
    #[strum(to_string = "its file is gone")]
    FileGone,
    #[strum(to_string = "its file no longer defines a container")]
    NoLongerContainer,
    #[strum(to_string = "its file no longer defines a service")]
    NoLongerService,
    #[strum(to_string = "asked for")]
    AskedFor,
    #[strum(to_string = "it is missing or outdated")]
    NotInstalled,
    #[strum(to_string = "the node does not have it")]
    ImageMissing,
    #[strum(to_string = "an interrupted replacement is finished")]
    ReplacementFinished,
    #[strum(to_string = "an interrupted replacement is undone")]
    ReplacementUndone,
    #[strum(to_string = "a container is left over from a replacement")]
    LeftOver,
    #[strum(to_string = "an interrupted run left units stopped")]
    StartsOwed,
    #[strum(to_string = "its jobs have gone back")]
    JobsAreBack,

    // Why an entry has no turn.
    #[strum(to_string = "the run was interrupted")]
    Interrupted,
    #[strum(to_string = "the daemon is paused")]
    DaemonPaused,
    #[strum(to_string = "another run is changing it")]
    Busy,
    #[strum(to_string = "an earlier step failed")]
    EarlierStepFailed,
    #[strum(to_string = "an update in an earlier step was rolled back")]
    EarlierStepWithheld,
    #[strum(to_string = "an orphan could not be removed")]
    OrphanStayed,
    #[strum(to_string = "it comes after {0}, which failed on probation")]
    ProbationFailed(String),
    #[strum(to_string = "it has gone back with {0}")]
    WentBackWith(String),

    // Conflicts.
    #[strum(to_string = "{claim} belongs to {entry} of the stack {stack}: {remedy}")]
    Claimed {
        claim: Claim,
        entry: String,
        stack: Shown,
        remedy: &'static str,
    },
    #[strum(
        to_string = "{owner} has {claim}, and stays while {guest} needs it: move that one in the same \
                     step, or `remove` it first"
    )]
    OwnerStays {
        claim: Claim,
        owner: String,
        guest: String,
    },
    #[strum(
        to_string = "{guest} is in the namespaces of {owner}, and would be cut off at each of its restarts: make both \
                     definitions, or both Quadlet files"
    )]
    MixedFormats { guest: String, owner: String },
    #[strum(
        to_string = "another Compose program has made {0} for this service: pass --take-over to replace it, with its data"
    )]
    RunByCompose(String),
    #[strum(to_string = "{0}")]
    Rival(Rival),
    #[strum(to_string = "{0} takes its place, and the present data is set aside")]
    DataRestored(u32),
    #[strum(to_string = "the copy {0} is deleted, as was asked")]
    CopyRemoved(u32),
    #[strum(
        to_string = "{name} is still the container of the service {other}, and their data would be mixed up: rename or remove that one in an `apply` of its own first"
    )]
    NamePasses { name: String, other: String },
    #[strum(to_string = "it needs the variable {0}: set that in .env, or in the environment")]
    UnsetVariable(String),
    #[strum(
        to_string = "only Docker has the volume {name}: stop the project there, and copy it with `podman volume create {name}` and \
                     `tar -C {dir} -c . | podman volume import {name} -`"
    )]
    VolumeInDocker { name: String, dir: String },
    #[strum(to_string = "{claim} is in use by {container}, which is not managed here: {remedy}")]
    UsedByStranger {
        claim: Claim,
        container: String,
        remedy: &'static str,
    },
    #[strum(
        to_string = "its data is in the volume {0}, and the file of that name defines {1}: rename \
                     that file to stay, or pass --take-over to switch"
    )]
    VolumeSwitched(String, String),
    #[strum(
        to_string = "it uses {0}, which no file of this stack calls {1} any more: write that name \
                     instead, or pass --take-over to switch"
    )]
    LostAlias(ResourceId, String),
    #[strum(to_string = "{0} is external, and the node does not have it: create it first")]
    NoExternal(ResourceId),
    #[strum(to_string = "this Podman has no Quadlet: install Podman 5, or write definitions")]
    NoQuadlet,
    #[strum(to_string = "its unit would hide that of {0}: rename this file, or pass --take-over")]
    WouldHide(String),
    #[strum(
        to_string = "Podman would take the name {0} for the ID of {1}, and remove that container: \
                     choose another `ContainerName=`, or make {1} again"
    )]
    NamedLikeId(String, String),
    #[strum(
        to_string = "a condition of its unit does not hold, so it would stop and not start again: \
                     stop it first if that is meant"
    )]
    ConditionUnmet,
    #[strum(
        to_string = "it would start on a new copy of the data that a file which is gone has in {0}: \
                     apply once with that file back, and then without it"
    )]
    DataElsewhere(String),
    #[strum(
        to_string = "the mount of {path} shows {original}, which a relative path names too, and whose data is a copy in {copy}: \
                     give every mount the absolute path that has the data"
    )]
    DataTwice {
        path: String,
        original: Shown,
        copy: String,
    },
    #[strum(
        to_string = "its data for {place} is in {copy}, and it would get other data there: \
                     mount that path, or move the data and pass --take-over"
    )]
    LeavesData { copy: String, place: String },
    #[strum(
        to_string = "it runs from a file that is gone, so a failed update would have no way back: \
                     apply the file as it was first, or say `Rollback=false`"
    )]
    NoFormerFile,
    #[strum(
        to_string = "this pod keeps its anonymous volume at {place}, and gives it to {member}: leave that place out of the member's file"
    )]
    PodHasVolume { place: String, member: String },
    #[strum(to_string = "it changes together with {0}, whose update has been rolled back")]
    MemberHeld(String),
    #[strum(
        to_string = "{user} would restart with an edit that has not been applied: \
                     run `container-manage apply {dir}` first"
    )]
    UserEdited { user: String, dir: String },
    #[strum(
        to_string = "the mount at {place} moves, and {member}, which changes too, would run without it meanwhile: \
                         run `container-manage remove {member}` first"
    )]
    MountMoves { place: String, member: String },
    #[strum(
        to_string = "the pod of {0} has its name or its ports, and its members cannot move while it runs: \
                     keep that file's name, or run `remove --dir` first, which keeps the data"
    )]
    PodRenamed(String),
    #[strum(to_string = "{unit} in {dir} would hide the generated unit: remove it")]
    Shadowed { unit: String, dir: String },
    #[strum(
        to_string = "Quadlet would not keep the anonymous volume of {name} at {place}: mount it by \
                     its name, or pass --take-over"
    )]
    LosesVolume { name: String, place: String },
    #[strum(
        to_string = "Quadlet would not keep the automatic IDs that can write to {0}: add the option \
                     `U` to that volume"
    )]
    LosesIds(String),
    #[strum(to_string = "{0} names its file: remove that too")]
    NamedBy(String),
    #[strum(to_string = "{unit} is masked: run `{systemctl} unmask {unit}`")]
    Masked {
        unit: String,
        systemctl: &'static str,
    },
    /// What the node does not let this user do, with the remedy.
    #[strum(to_string = "{0}")]
    NotAllowed(String),
    #[strum(to_string = "systemd would load {0} instead of our unit: remove it")]
    Outranked(Shown),
    #[strum(
        to_string = "a container of this name is managed by {0}: rename one of the two, or pass \
                     --take-over"
    )]
    NameTaken(Holder),
    #[strum(
        to_string = "a container of this name is managed by the unit {0}, which would bring it \
                     back: stop that unit, and disable or mask it"
    )]
    UnitWouldFight(String),
    #[strum(
        to_string = "{dir} is gone, and has left the volume {volume} under this name: pass --take-over to \
                     use it, or delete it with `podman volume rm`"
    )]
    StrandedVolume { dir: Shown, volume: String },
    #[strum(to_string = "its target, {0}, is not managed here")]
    ForeignTarget(String),
    #[strum(to_string = "{0} is in the way: remove what depends on it, and then it")]
    TemporaryNameTaken(String),
    #[strum(
        to_string = "{holder} gives up {address} only after {job} has run: order this one after \
                     {job}, or {holder} before it"
    )]
    AddressHeld {
        address: Address,
        holder: String,
        job: String,
    },
    #[strum(to_string = "{0} still has a port or an address that this one takes: update {0} first")]
    AddressKept(String),
    #[strum(to_string = "{1} has {0} too: give one of the two another")]
    WantedTwice(Claim, String),
    #[strum(
        to_string = "{0} may share its namespaces, and has no record: apply or remove {0} first"
    )]
    UnrecordedGuest(String),
    #[strum(
        to_string = "Podman would start the old container beside the new one whenever {0} starts: \
                     define {0} as a service too, or remove it with `podman rm --depend`"
    )]
    RequiredBy(String),
    #[strum(to_string = "it is part of an unfinished replacement: run `apply`")]
    InReplacement,
    #[strum(to_string = "this container is not managed here: use podman for it")]
    NotManaged,
    #[strum(to_string = "there is no such container: did you mean `{0}`?")]
    Misspelt(String),
    #[strum(to_string = "there is no such container: `apply` creates it")]
    NotCreated,
    #[strum(to_string = "it has no unit: `apply --pattern NAME --rerun all` runs a job again")]
    NoUnit,
    #[strum(to_string = "a secret has changed while it was stopped, so it gets a new container")]
    MissedRotation,
    #[strum(to_string = "{0} shares its namespaces: remove that too")]
    HasGuest(String),
    #[strum(to_string = "{0} was not written by this program: remove it, or pass --take-over")]
    ForeignUnit(String),
    #[strum(
        to_string = "{0} was made elsewhere, and differs in {1}: make the file match it, give it \
        another name, or pass --take-over"
    )]
    ResourceTaken(ResourceId, Names),
    #[strum(
        to_string = "{0} differs in {1}, and data is never remade: make the file match it, or give \
        it another name and move the data"
    )]
    VolumeDiffers(ResourceId, Names),
    #[strum(to_string = "its subnet overlaps that of {0}: choose another, or remove that one")]
    SubnetTaken(ResourceId),
    #[strum(
        to_string = "{0} is attached, and cannot be replaced with it: detach or remove that, or apply its own change first"
    )]
    StrangerAttached(String),
    #[strum(to_string = "the job {0} is running on it: try again when that has ended")]
    JobAttached(String),
    #[strum(to_string = "{0}")]
    Unreadable(Names),
}

impl Reason {
    /// The conflict with a unit that an operator has masked.
    pub fn masked(unit: String, realm: &Realm) -> Self {
        Self::Masked {
            unit,
            systemctl: realm.systemctl,
        }
    }
}

/// A hold, shown as its explanation.
#[derive(Clone, Debug, PartialEq)]
pub struct Explained(pub HoldReason);

impl fmt::Display for Explained {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.explanation())
    }
}

/// A path, shown as text.
#[derive(Clone, Debug, PartialEq)]
pub struct Shown(pub PathBuf);

impl fmt::Display for Shown {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(formatter)
    }
}

/// Keys or entries, shown with commas between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Names(pub Vec<String>);

impl From<&BTreeSet<String>> for Names {
    fn from(names: &BTreeSet<String>) -> Self {
        Self(names.iter().cloned().collect())
    }
}

impl fmt::Display for Names {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join(", "))
    }
}

/// Who has a container that is not this step's.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Holder {
    /// Another step of the same flavor.
    #[strum(to_string = "config_id {0}")]
    Step(String),
    /// A unit that is not ours, such as a Quadlet file's.
    #[strum(to_string = "the unit {0}")]
    Unit(String),
    /// Whatever its `managed_by` label names.
    #[strum(to_string = "`{0}`")]
    Manager(String),
    #[strum(to_string = "nobody (it has no managed_by label)")]
    Nobody,
}

/// An image's name that has come to mean another image.
#[derive(Clone, Debug, PartialEq)]
pub struct NewImage {
    pub name: String,
    pub old_id: String,
    pub new_id: String,
}

impl fmt::Display for NewImage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let new = short_id(&self.new_id);
        let old = short_id(&self.old_id);
        write!(formatter, "{} is now image {new}, not {old}", self.name)
    }
}
