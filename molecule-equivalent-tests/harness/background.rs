//! A run of the binary that goes on while the scenario does something else.

use super::node::{Node, Output};
use super::product::Report;

/// One of the calls to Podman that replace a service, by its number in a run that does no more.
#[derive(Clone, Copy)]
pub enum Call {
    /// The new container exists, and has not been started.
    Create = 1,
    /// The old container is stopped, and has given up its name.
    RenameOld = 2,
    /// The new container has the name, and has not been started.
    RenameNew = 3,
}

/// A run in the background. Its files are in `/lab/background`, so a node has one at a time.
pub struct Background<'a> {
    node: &'a Node,
    /// Its process ID in the node.
    pub pid: String,
}

impl Node {
    /// Starts `container-manage` with these arguments and `--json`.
    #[track_caller]
    pub fn spawn(&self, arguments: &str) -> Background<'_> {
        Background::start(self, &format!("container-manage {arguments} --json"))
    }

    /// Ends the guards of runs, so that what a kill has left stays for the scenario's next run.
    #[track_caller]
    pub fn dismiss_guards(&self) {
        self.sh("systemctl stop 'container-manage-guard-*'");
    }

    /// Starts a run, and waits until it has stopped itself just after this call. Needs failpoints.
    #[track_caller]
    pub fn freeze_after(&self, call: Call, arguments: &str) -> Background<'_> {
        let failpoint = format!("CONTAINER_MANAGE_FAILPOINT=freeze:{}", call as u32);
        let command = format!("{failpoint} container-manage {arguments} --json");
        let run = Background::start(self, &command);
        self.sh(&format!(
            "await 'test -e background/code || grep ^State:.T /proc/{}/status'
             cat background/stdout background/stderr
             test ! -e background/code",
            run.pid
        ));
        run
    }
}

impl<'a> Background<'a> {
    /// Starts a command under a shell that records how it ends.
    #[track_caller]
    fn start(node: &'a Node, command: &str) -> Self {
        let pid = node.sh(&format!(
            "rm -rf background
             mkdir background
             (
                 set +e
                 {command} >background/stdout 2>background/stderr &
                 echo $! >background/pid
                 wait $!
                 echo $? >background/code
             ) >/dev/null 2>&1 &
             await test -s background/pid
             cat background/pid"
        ));
        Self { node, pid }
    }

    /// Sends it a signal, such as `TERM`. `CONT` lets a frozen run go on.
    #[track_caller]
    pub fn signal(&self, signal: &str) {
        self.node.sh(&format!("kill -{signal} {}", self.pid));
    }

    /// Kills it and its guard, and waits until they are gone.
    #[track_caller]
    pub fn kill(self) {
        self.node.dismiss_guards();
        self.signal("KILL");
        self.wait();
    }

    /// Waits until it ends.
    #[track_caller]
    pub fn wait(self) -> Output {
        self.node.sh("await test -s background/code");
        Output {
            code: self.node.sh("cat background/code").parse().unwrap(),
            stdout: self.node.sh("cat background/stdout"),
            stderr: self.node.sh("cat background/stderr"),
        }
    }

    /// Waits until it ends, and reads its report.
    #[track_caller]
    pub fn report(self) -> Report {
        Report::parse(&self.wait())
    }
}
