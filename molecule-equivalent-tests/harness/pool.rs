//! Nodes are cleared and used again. One whose scenario failed is destroyed.

use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use super::node::{Node, Suite, User};

static IDLE: Mutex<Vec<Node>> = Mutex::new(Vec::new());

/// The file under `/lab` that keeps a node from being used again.
const SPOILED: &str = "spoiled";

/// The user whose containers a rootless scenario is about.
pub const ALICE: User = User {
    name: "alice",
    uid: 2000,
};

/// Runs a scenario on a clean node that has this suite and this binary, as root or as [`ALICE`].
pub fn with_node(suite: Suite, binary: &Path, is_rootless: bool, scenario: fn(&Node)) {
    let node = take_idle(suite, binary).unwrap_or_else(|| boot(suite, binary));
    let began = Instant::now();
    if is_rootless {
        let hers = node.add_user(ALICE);
        hers.never_reuse();
        scenario(&hers);
    } else {
        scenario(&node);
    }
    if std::env::var_os("TIME_SCENARIOS").is_some() {
        eprint!("[{:.0} s] ", began.elapsed().as_secs_f32());
    }
    if suite == Suite::Machine || node.path(SPOILED).exists() {
        return;
    }
    let reset = node.attempt("/project/molecule-equivalent-tests/lab/reset");
    if reset.code == 0 {
        IDLE.lock().unwrap().push(node);
    }
}

/// Destroys the idle nodes.
pub fn close() {
    IDLE.lock().unwrap().clear();
}

/// Takes a matching node out of the pool, if there is one.
fn take_idle(suite: Suite, binary: &Path) -> Option<Node> {
    let mut idle = IDLE.lock().unwrap();
    let index = idle
        .iter()
        .position(|node| node.suite == suite && node.binary == binary)?;
    Some(idle.swap_remove(index))
}

/// Boots a node without generators. Few scenarios need one, and they double the time of a reload.
fn boot(suite: Suite, binary: &Path) -> Node {
    let node = Node::boot(suite, binary);
    node.sh("rm -f /usr/lib/systemd/system-generators/*");
    node
}

impl Node {
    /// Has the node destroyed afterwards. For a scenario that changes more than `lab/reset` clears.
    pub fn never_reuse(&self) {
        self.write(SPOILED, "");
    }

    /// Gives the node Podman's generator back, if its Podman has one.
    pub fn enable_quadlet(&self) {
        self.never_reuse();
        if self.user.is_some() {
            // Each of a user's Quadlet units waits for this target.
            self.as_root()
                .sh("systemctl add-wants multi-user.target network-online.target
                               systemctl start network-online.target");
            return;
        }
        self.sh("rm -rf /etc/containers/systemd/users
             quadlet=/usr/libexec/podman/quadlet
                 link=/usr/lib/systemd/system-generators/podman-system-generator
                 [ -e $link ] || [ ! -e $quadlet ] || ln -s $quadlet $link");
    }
}
