//! Times container-manage beside the original role, Quadlet and the bare engine, on fresh nodes.
//! `make bench` runs it.
//!
//! Arguments pick parts by name. `RUNS` sets how many fresh nodes each contestant gets, and
//! `TESTED_BINARY` times another build, such as an earlier release.

mod bare;
mod compose;
mod contest;
mod footprint;
mod linear;
#[path = "../molecule-equivalent-tests/harness/load.rs"]
mod load;
mod measure;
#[allow(dead_code, reason = "the node suite uses the rest")]
#[path = "../molecule-equivalent-tests/harness/node.rs"]
mod node;
mod quadlet;
mod snapshots;
mod sockets;
mod start_first;
#[allow(dead_code, reason = "the node suite uses the rest")]
#[path = "../molecule-equivalent-tests/harness/workload.rs"]
mod workload;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, task] = arguments.as_slice()
        && flag == "--inside"
    {
        bare::run(task);
        return;
    }
    // `cargo test --all-targets` runs this program too, without the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        eprintln!("The benchmarks are ignored: `make bench` runs them.");
        return;
    }
    print_conditions();

    let mut parts: Vec<&str> = arguments.iter().map(String::as_str).collect();
    parts.retain(|argument| !argument.starts_with('-'));
    if parts.is_empty() {
        parts = vec![
            "role",
            "compose",
            "snapshots",
            "scale",
            "files",
            "linear",
            "daemon",
            "healing",
            "sockets",
            "start-first",
        ];
    }
    for part in parts {
        match part {
            "engine" => contest::without_roles(),
            "role" => contest::with_roles(),
            "quadlet" => contest::quadlet_alone(),
            "compose" => compose::run(),
            "snapshots" => snapshots::run(),
            "scale" => footprint::scale(),
            "files" => footprint::files(),
            "linear" => linear::run(),
            "daemon" => footprint::daemon(),
            "healing" => footprint::healing(),
            "sockets" => sockets::run(),
            "start-first" => start_first::run(),
            _ => {
                eprintln!(
                    "`{part}` is not one of engine, role, quadlet, compose, snapshots, scale, files, linear, daemon, healing, sockets and start-first."
                );
                std::process::exit(2);
            }
        }
    }
}

/// Prints what the figures depend on.
fn print_conditions() {
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let workload = match workload::corpus() {
        Some(_) => "real",
        None => "generated",
    };
    println!("{}", node::tested_binary().display());
    println!("{cores} cores, {workload} definitions, concurrency 5");
}
