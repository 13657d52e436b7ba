//! The facts in what `show --json` prints.

use serde_json::Value as Json;

use super::Facts;

/// What we add to every container, and flags whose values `config` does not tell.
const OWN: &str = "--name= --conmon-pidfile= --log-driver= --log-opt=path= --label=config_ --label=container-manage. \
    --label=container_name= --label=managed_by= --label=com.docker.compose.config-hash= \
    --label=com.docker.compose.project.working_dir= --annotation=org.systemd.";

pub fn facts(shown: &Json) -> Facts {
    let mut facts = Facts::new();
    for entry in shown["containers"].as_array().unwrap() {
        let argv: Vec<String> = serde_json::from_value(entry["argv"].clone()).unwrap();
        let kind = entry["kind"].as_str().unwrap();
        let words = Vec::from_iter(argv.iter().skip_while(|it| !it.starts_with("--")));
        let (flags, operands) =
            words.split_at(words.iter().take_while(|it| it.starts_with("--")).count());
        let flags = flags
            .iter()
            .filter(|flag| !OWN.split_whitespace().any(|own| flag.starts_with(own)));
        let mut own = Vec::from_iter(flags.flat_map(|it| spellings(it)));
        let name = match kind {
            "network" | "volume" if argv.is_empty() => continue,
            "network" | "volume" => format!("{kind} {}", operands[0]),
            _ => {
                // A built image is named after its content.
                let is_built = operands[0].starts_with("localhost/")
                    && operands[0].rsplit(':').next().unwrap().len() == 16;
                own.push(format!(
                    "image {}",
                    if is_built { "built" } else { operands[0] }
                ));
                own.push(format!("command {:?}", &operands[1..]));
                own.extend(of_unit(entry["unit"].as_str()));
                entry["name"].as_str().unwrap().to_owned()
            }
        };
        facts.extend(own.iter().map(|fact| format!("{name} {fact}")));
    }
    facts
}

fn of_unit(unit: Option<&str>) -> Option<String> {
    let restart = unit.map_or(Some("job"), |text| {
        text.lines().find_map(|it| it.strip_prefix("Restart="))
    });
    restart.map(|it| format!("restart {it}"))
}

/// A flag as one fact, or as one for each thing that it lists.
fn spellings(flag: &str) -> Vec<String> {
    let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
    match name {
        "--publish" => ports(value),
        "--network" if value.contains(":alias=") => {
            let (network, options) = value.split_once(':').unwrap();
            options
                .split(',')
                .map(|it| format!("--network={network} {it}"))
                .collect()
        }
        "--secret" => vec![format!("--secret {}", value.split(',').nth(1).unwrap())],
        "--health-interval" | "--health-timeout" | "--health-start-period" => {
            vec![format!(
                "{name}={:?}",
                humantime::parse_duration(value).unwrap()
            )]
        }
        _ => vec![flag.to_owned()],
    }
}

/// `[[IP:]PUBLISHED:]TARGET[/PROTOCOL]`, with its ranges spelled out.
fn ports(value: &str) -> Vec<String> {
    let (value, protocol) = value.split_once('/').unwrap_or((value, "tcp"));
    let mut parts = value.rsplitn(3, ':');
    let [target, published, ip] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        first.parse::<u16>().unwrap_or(0)..=last.parse().unwrap_or(0)
    };
    let mut published = range(published);
    range(target)
        .map(|target| {
            format!(
                "port {} {} {target} {protocol}",
                ip.trim_matches(['[', ']']),
                published.next().unwrap_or(0)
            )
        })
        .collect()
}
