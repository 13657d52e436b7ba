//! The daemon, under its own hardened unit. It writes its metrics to `/lab/metrics/m`.

use super::node::Node;

impl Node {
    /// Starts or restarts the daemon on `/lab/steps`, and waits for its first pass to end.
    #[track_caller]
    pub fn start_daemon(&self, flags: &str) {
        self.start_daemon_on("/lab/steps", flags);
    }

    /// The same for another directory, or with none for every stack.
    #[track_caller]
    pub fn start_daemon_on(&self, dir: &str, flags: &str) {
        let options = format!(
            "DIR={dir}\n\
             CONTAINER_MANAGE_PROBATION=200ms\n\
             OPTIONS=\"--settle 100ms {flags}\"\n\
             DAEMON_OPTIONS=\"--metrics-file /lab/metrics/m\"\n"
        );
        self.write("options.env", &options);
        let folder = if self.user.is_some() {
            "systemd/user"
        } else {
            "systemd"
        };
        self.sh(&format!(
            "mkdir -p $UNITS $CONFIG/container-manage metrics
             cp /project/{folder}/container-manage.service $UNITS
             cp options.env $CONFIG/container-manage
             rm -f metrics/*
             systemctl restart container-manage
             await test -e metrics/m"
        ));
    }

    /// Wakes the daemon, and waits until a whole pass has begun and ended since now.
    #[track_caller]
    pub fn await_pass(&self) {
        self.sh("for _ in 1 2; do
                     rm -f metrics/m
                     systemctl reload container-manage
                     await test -e metrics/m
                 done");
    }

    /// Waits until a service runs this image under its unit, with no replacement under way.
    #[track_caller]
    pub fn await_version(&self, name: &str, version: &str) {
        self.sh(&format!(
            "await 'test $(podman exec {name} cat /version) = {version} &&
                 ! podman container exists {name}.cm-old && systemctl is-active tripleo_{name}'"
        ));
    }

    /// What the daemon has logged since it last started.
    #[track_caller]
    pub fn daemon_log(&self) -> String {
        self.as_root().sh("journalctl --sync");
        self.sh(
            "invocation=$(systemctl show -P InvocationID container-manage)
                 journalctl -o cat _SYSTEMD_INVOCATION_ID=$invocation",
        )
    }
}

impl Node {
    /// Gives a directory these options, and an `alert` command that [`Self::alerts`] reads.
    pub fn alert_in(&self, dir: &str, more: &str) {
        let options = format!("alert: [sh, -c, 'cat >>$0', /lab/alerts]\n{more}\n");
        self.write(&format!("{dir}/.container-manage.yml"), &options);
    }

    /// Every alert so far, as `event:stack:name`, once none is on its way.
    #[track_caller]
    pub fn alerts(&self) -> String {
        self.sh(r#"touch alerts
                   await 'test -z "$(systemctl list-units --no-legend container-manage-alert-*)"'
                   jq -r '[.event, .stack, .name] | join(":")' alerts | xargs"#)
    }
}
