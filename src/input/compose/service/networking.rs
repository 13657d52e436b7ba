//! A container's networks, names and ports.

use std::cmp::Reverse;

use super::Translator;
use crate::input::compose::merge::unique;
use crate::input::compose::nodes::{Fields, list, members, spelled, text, word};
use crate::spec::resource::ResourceKind;
use crate::syntax::{Member, Node, Value};

impl<'a> Translator<'a> {
    pub(super) fn networking(&mut self) {
        let mut networks = members(self.fields.get("networks")).to_vec();
        if let Some(mode) = self.fields.word("network_mode", self.texts) {
            let at = self.fields.at("network_mode");
            if !networks.is_empty() {
                self.texts
                    .error(at, "`network_mode` excludes `networks`", "keep one");
            }
            let mode = self.namespace(if mode == "default" { "bridge" } else { mode }, at);
            self.set("net", mode);
        } else {
            if networks.is_empty() {
                let at = self.fields.node.at;
                networks.push(Member {
                    key: "default".to_owned(),
                    at,
                    value: Node {
                        at,
                        value: Value::Null,
                    },
                });
            }
            // The first network has the default route.
            let rank = |it: &Member, key| {
                Reverse(
                    it.value
                        .get(key)
                        .and_then(spelled)
                        .and_then(|it| it.parse::<i64>().ok())
                        .unwrap_or(0),
                )
            };
            networks.sort_by_key(|it| {
                (
                    rank(it, "gw_priority"),
                    rank(it, "priority"),
                    it.key.clone(),
                )
            });
            networks.iter().for_each(|network| self.join(network));
        }
        if let Some(address) = self.fields.get("mac_address") {
            self.set("mac_address", address.clone());
        }
        for link in self.fields.items("links") {
            let service = word(link, self.texts)
                .and_then(|it| it.split(':').next())
                .unwrap_or_default();
            self.partner(service, link.at);
        }
        for link in self.fields.items("external_links") {
            if spelled(link)
                .and_then(|it| it.split_once(':'))
                .is_some_and(|(name, alias)| name != alias)
            {
                self.texts.error(
                    link.at,
                    "another project's container cannot be given an alias here",
                    "give it the alias in its own file",
                );
            }
        }
        let hosts = self.fields.items("extra_hosts").iter().map(|entry| {
            let (name, address) = spelled(entry)
                .and_then(|it| it.split_once('=').or(it.split_once(':')))
                .unwrap_or_default();
            text(
                entry.at,
                format!("{name}:{}", address.trim_matches(['[', ']'])),
            )
        });
        self.set(
            "extra_hosts",
            list(self.fields.at("extra_hosts"), unique(hosts, identity)),
        );

        let ports = Vec::from_iter(self.fields.items("ports").iter().map(|it| self.port(it)));
        self.set(
            "ports",
            list(self.fields.at("ports"), unique(ports, identity)),
        );
    }

    fn join(&mut self, network: &Member) {
        let project = self.around.project;
        let key = network.key.as_str();
        if key != "default" && project.declared("networks", key).is_none() {
            return self.texts.error(
                network.at,
                "this network is not declared",
                "list it under `networks` at the top of the file",
            );
        }
        let name = project.real_name("networks", key);
        if ["host", "none", "bridge"].contains(&name.as_str()) {
            return self.push("net", text(network.at, name));
        }
        self.out
            .resources
            .insert((ResourceKind::Network, key.to_owned()));

        let mut fields = Fields::of(&network.value, self.texts);
        let own = fields.items("aliases").iter().filter_map(spelled);
        let aliases = unique(
            [self.name]
                .into_iter()
                .chain(own)
                .chain(self.link_aliases()),
            |it| (*it).to_owned(),
        );
        let mut options = Vec::from_iter(aliases.iter().map(|it| format!("alias={it}")));
        for (theirs, ours) in [
            ("ipv4_address", "ip"),
            ("ipv6_address", "ip6"),
            ("mac_address", "mac"),
            ("interface_name", "interface_name"),
        ] {
            options.extend(
                fields
                    .word(theirs, self.texts)
                    .map(|value| format!("{ours}={value}")),
            );
        }
        fields.pass("priority gw_priority");
        fields.refuse("link_local_ips driver_opts", self.texts);
        fields.finish(self.texts);
        self.push(
            "net",
            text(network.at, format!("{name}:{}", options.join(","))),
        );
    }

    /// The other names that services' `links` give this one. Podman has no name that only one container sees.
    fn link_aliases(&self) -> Vec<&'a str> {
        let all = self
            .around
            .services
            .values()
            .filter_map(|it| it.member.value.get("links"));
        let links = all
            .flat_map(Node::items)
            .filter_map(|it| spelled(it)?.split_once(':'));
        links
            .filter(|(service, _)| *service == self.name)
            .map(|(_, alias)| alias)
            .collect()
    }

    /// A port as Podman takes it, in one spelling for each meaning.
    fn port(&mut self, node: &Node) -> Node {
        let (ip, published, target, protocol) = if let Some(short) = spelled(node) {
            let (ports, protocol) = short.split_once('/').unwrap_or((short, ""));
            let mut parts = ports.rsplitn(3, ':');
            let [target, published, ip] = [(); 3].map(|()| parts.next().unwrap_or_default());
            (ip, published, target, protocol)
        } else {
            let mut fields = Fields::of(node, self.texts);
            let [ip, published, target, protocol] = ["host_ip", "published", "target", "protocol"]
                .map(|key| fields.word(key, self.texts).unwrap_or_default());
            // The first two only describe it, and without Swarm both modes are the same.
            fields.pass("name app_protocol mode");
            fields.finish(self.texts);
            (ip, published, target, protocol)
        };
        let mut published = published.trim_start_matches('0').to_owned();
        // Docker picks a free one of a range. Here each replica has its own.
        if let Some((first, last)) = published.split_once('-').filter(|_| !target.contains('-'))
            && let (Ok(first), Ok(last)) = (first.parse::<u16>(), last.parse::<u16>())
            && let Some(own) = (first..=last).nth(self.index)
        {
            published = own.to_string();
        }
        let mut port = match ip.trim_matches(['[', ']']) {
            "" | "0.0.0.0" if published.is_empty() => target.to_owned(),
            "" | "0.0.0.0" => format!("{published}:{target}"),
            ip if ip.contains(':') => format!("[{ip}]:{published}:{target}"),
            ip => format!("{ip}:{published}:{target}"),
        };
        if !protocol.is_empty() && !protocol.eq_ignore_ascii_case("tcp") {
            port += &format!("/{}", protocol.to_ascii_lowercase());
        }
        text(node.at, port)
    }
}

fn identity(node: &Node) -> String {
    spelled(node).unwrap_or_default().to_owned()
}
