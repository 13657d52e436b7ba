//! Nodes are cleared and used again. One whose scenario failed is destroyed.

use std::sync::Mutex;

use super::Node;

static IDLE: Mutex<Vec<Node>> = Mutex::new(Vec::new());

pub fn with_node(suite: &'static str, scenario: fn(&Node)) {
    let idle = {
        let mut idle = IDLE.lock().unwrap();
        idle.iter()
            .position(|node| node.suite == suite)
            .map(|index| idle.swap_remove(index))
    };
    let node = idle.unwrap_or_else(|| {
        let node = Node::boot(suite);
        // No scenario needs a generator, and they are half of the time that a reload takes.
        node.sh("rm /usr/lib/systemd/system-generators/*");
        node
    });
    let began = std::time::Instant::now();
    scenario(&node);
    if std::env::var_os("TIME_SCENARIOS").is_some() {
        eprint!("[{:.0} s] ", began.elapsed().as_secs_f32());
    }
    if !node.path("spoiled").exists()
        && node
            .attempt("/project/molecule-equivalent-tests/lab/reset")
            .code
            == 0
    {
        IDLE.lock().unwrap().push(node);
    }
}

pub fn close() {
    IDLE.lock().unwrap().clear();
}

impl Node {
    /// For a scenario that changes more than `lab/reset` clears.
    pub fn never_reuse(&self) {
        self.write("spoiled", "");
    }
}
