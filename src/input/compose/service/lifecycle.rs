//! When a container starts, what it waits for, and what happens when it ends.

use super::{OWN_KEYS, Translator};
use crate::input::compose::nodes::{Fields, all_text, list, map, members, set, spelled, text};
use crate::input::compose::resources::strings;
use crate::input::compose::words;
use crate::spec::compose::RestartPolicy;
use crate::syntax::Node;

const COMPLETED: &str = "service_completed_successfully";
const ONLY_SWARM: &str = "only Swarm reads it";

impl<'a> Translator<'a> {
    pub(super) fn lifecycle(&mut self) {
        let at = self.fields.node.at;
        self.out.service.platform = self.fields.word("platform", self.texts).map(str::to_owned);
        self.out.service.runtime = self.fields.word("runtime", self.texts).map(str::to_owned);
        self.pull_policy();
        self.restart();
        self.deploy();
        self.dependencies();
        self.hooks();
        if let Some(earlier) = self.index.checked_sub(1) {
            self.wait_for(
                &self.around.services[self.name].containers[earlier],
                "success",
                at,
            );
        }

        let own = members(self.fields.get(OWN_KEYS));
        let is_scheduled = own.iter().any(|it| it.key == "schedule");
        if is_scheduled || self.is_awaited_to_end() {
            self.out.service.restart = RestartPolicy::Always;
            self.set("detach", text(at, "false"));
        } else {
            self.set("restart", text(at, "always"));
        }
        for member in own {
            self.out.tree.set(member.clone());
        }
        if let Some(written) = self.out.tree.get("snapshot").cloned() {
            let project = self.around.project;
            let real = |it: &Node| match spelled(it)
                .filter(|key| project.declared("volumes", key).is_some())
            {
                Some(key) => text(it.at, project.real_name("volumes", key)),
                None => it.clone(),
            };
            self.set(
                "snapshot",
                list(written.at, written.items().iter().map(real)),
            );
        }
    }

    /// Whether another service waits for this one's end, which makes it a job. One of a profile that is not
    /// active counts too, or a profile would change what this one is.
    fn is_awaited_to_end(&self) -> bool {
        let mut edges = self
            .around
            .services
            .values()
            .filter_map(|it| it.member.value.get("depends_on")?.get(self.name));
        edges.any(|edge| edge.get("condition").and_then(spelled) == Some(COMPLETED))
    }

    fn pull_policy(&mut self) {
        // Its image is chosen with those of the other services.
        self.fields.pass("image build pull_refresh_after");
        match self.fields.word("pull_policy", self.texts) {
            None | Some("missing" | "if_not_present") => {}
            Some("never") => self.out.service.never_pulls = true,
            Some("always" | "build" | "daily" | "weekly" | "refresh") => {
                self.out.service.always_pulls = true
            }
            Some(other) if other.starts_with("every_") => self.out.service.always_pulls = true,
            Some(_) => self.texts.error(
                self.fields.at("pull_policy"),
                "this is no pull policy",
                "write always, never, missing or build",
            ),
        }
    }

    fn restart(&mut self) {
        let written = self.fields.word("restart", self.texts).unwrap_or("no");
        self.out.service.stays_stopped = written == "unless-stopped";
        self.out.service.restart = match written.split_once(':').unwrap_or((written, "0")) {
            ("always" | "unless-stopped", _) => RestartPolicy::Always,
            ("no" | "false" | "none", _) => RestartPolicy::Never,
            ("on-failure", count) if let Ok(most) = count.parse() => {
                RestartPolicy::OnFailure { most }
            }
            _ => {
                return self.texts.error(
                    self.fields.at("restart"),
                    "this is no restart policy",
                    "write always, unless-stopped, on-failure or \"no\"",
                );
            }
        };
    }

    fn deploy(&mut self) {
        let Some(node) = self.fields.get("deploy") else {
            return;
        };
        let mut deploy = Fields::of(node, self.texts);
        deploy.pass("replicas");
        deploy.note(
            "mode placement endpoint_mode labels rollback_config",
            ONLY_SWARM,
            self.texts,
        );
        if let Some(node) = deploy.get("update_config") {
            let mut update = Fields::of(node, self.texts);
            if let Some(order) = update.get("order") {
                self.set("update", order.clone());
            }
            let others = "parallelism delay failure_action monitor max_failure_ratio";
            update.note(others, ONLY_SWARM, self.texts);
            update.finish(self.texts);
        }
        if let Some(node) = deploy.get("restart_policy") {
            let mut policy = Fields::of(node, self.texts);
            let most = policy.count("max_attempts", self.texts).unwrap_or(0);
            self.out.service.restart = match policy.word("condition", self.texts) {
                Some("none" | "no") => RestartPolicy::Never,
                Some("on-failure") => RestartPolicy::OnFailure { most },
                _ => RestartPolicy::Always,
            };
            policy.note("delay window", ONLY_SWARM, self.texts);
            policy.finish(self.texts);
        }
        if let Some(node) = deploy.get("resources") {
            let mut resources = Fields::of(node, self.texts);
            if let Some(limits) = resources.get("limits") {
                self.limits(
                    limits,
                    &[
                        ("cpus", "cpus"),
                        ("memory", "mem_limit"),
                        ("pids", "pids_limit"),
                    ],
                )
                .finish(self.texts);
            }
            if let Some(reservations) = resources.get("reservations") {
                let mut rest = self.limits(reservations, &[("memory", "memory_reservation")]);
                rest.note("cpus generic_resources", ONLY_SWARM, self.texts);
                rest.items("devices")
                    .iter()
                    .for_each(|it| self.reserve_device(it));
                rest.finish(self.texts);
            }
            resources.finish(self.texts);
        }
        deploy.finish(self.texts);
    }

    fn limits(&mut self, node: &'a Node, keys: &[(&'static str, &str)]) -> Fields<'a> {
        let mut fields = Fields::of(node, self.texts);
        for (theirs, ours) in keys {
            if let Some(value) = fields.get(theirs) {
                self.set_scalar(ours, value.clone());
            }
        }
        fields
    }

    fn dependencies(&mut self) {
        let Some(node) = self.fields.get("depends_on") else {
            return;
        };
        if node.members().is_none() {
            self.texts.error(
                node.at,
                "`depends_on` takes a list of services",
                "write [NAME]",
            );
        }
        for edge in members(Some(node)) {
            let mut fields = Fields::of(&edge.value, self.texts);
            let when = match fields.word("condition", self.texts) {
                Some("service_healthy") => "healthy",
                None | Some("service_started" | COMPLETED) => "success",
                Some(_) => {
                    self.texts.error(
                        fields.at("condition"),
                        "this is no condition",
                        format!("write service_started, service_healthy or {COMPLETED}"),
                    );
                    "success"
                }
            };
            let follows_restarts =
                fields.flag("restart", self.texts) == Some(true) && !self.is_awaited_to_end();
            let is_optional = fields.flag("required", self.texts) == Some(false);
            fields.finish(self.texts);
            if is_optional
                && !self
                    .around
                    .services
                    .get(edge.key.as_str())
                    .is_some_and(|it| it.is_active)
            {
                continue;
            }
            for container in self
                .needed(&edge.key, edge.at)
                .into_iter()
                .flat_map(|it| &it.containers)
            {
                self.wait_for(container, when, edge.at);
                if follows_restarts {
                    self.push(
                        "part_of",
                        text(
                            edge.at,
                            self.around.selection.options.flavor().unit(container),
                        ),
                    );
                }
            }
        }
    }

    fn hooks(&mut self) {
        for hook in self.fields.items("post_start") {
            let at = hook.at;
            let mut fields = Fields::of(hook, self.texts);
            let command = words::arguments(fields.get("command").unwrap_or(hook), self.texts);
            let words = [text(at, self.container())]
                .into_iter()
                .chain(command.items().iter().cloned());
            let mut exec = map(
                at,
                [
                    ("action", text(at, "exec")),
                    ("command", list(at, words)),
                    ("environment", strings(fields.get("environment"))),
                ],
            );
            for key in ["user", "privileged", "working_dir"] {
                let inherited = self.out.tree.get(key).filter(|_| key == "user");
                if let Some(value) = fields.get(key).or(inherited) {
                    set(&mut exec, key, value.clone());
                }
            }
            fields.finish(self.texts);
            self.out.hooks.push(exec);
        }
        let hooks = self.fields.items("pre_stop");
        if let Some(second) = hooks.get(1) {
            self.texts.error(
                second.at,
                "only one `pre_stop` command is supported",
                "join them with sh -c",
            );
        }
        if let Some(hook) = hooks.first() {
            let mut fields = Fields::of(hook, self.texts);
            let command = words::arguments(fields.get("command").unwrap_or(hook), self.texts);
            if !self
                .around
                .project
                .values_in(&all_text(fields.get("command").unwrap_or(hook)))
                .is_empty()
            {
                self.texts.error(
                    hook.at,
                    "this would put a variable's value in a unit file, which every user can read",
                    "pass it in `environment`, and write sh -c '... $$NAME'",
                );
            }
            self.set("pre_stop_exec", command);
            fields.refuse("user privileged working_dir environment", self.texts);
            fields.finish(self.texts);
        }
    }
}
