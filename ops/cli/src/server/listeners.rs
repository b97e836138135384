//! `--NAME-port` and `--NAME-advertise` for each of a node's listeners.

use std::collections::BTreeMap;

use clap::{Arg, ArgMatches, Command};
use geminga_node::{Endpoint, Ports};

use super::flags::address;

#[derive(Debug)]
pub struct ListenerFlags {
    pub ports: Ports,
    pub advertised: BTreeMap<Endpoint, String>,
}

impl clap::Args for ListenerFlags {
    fn augment_args(mut command: Command) -> Command {
        let flag = |name: String| Arg::new(name.clone()).long(name);
        for endpoint in Endpoint::ALL {
            let (name, default) = (endpoint.name(), Ports::default()[endpoint].unwrap_or_default());
            let port = flag(format!("{name}-port")).value_name("PORT").value_parser(port);
            let port = port.default_value(default.to_string()).help(endpoint.about());
            command = command.arg(port.help_heading("Ports (0 picks a free one, and `off` closes one)"));
        }
        for name in Endpoint::ALL.map(Endpoint::name) {
            let told = flag(format!("{name}-advertise")).value_name("HOST:PORT").value_parser(address);
            let told = told.help(format!(
                "What others are told for the {name} port [default: --advertise and the port]"
            ));
            command = command.arg(told.help_heading("Addresses, such as from outside a NAT"));
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ListenerFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self { ports: Ports::default(), advertised: BTreeMap::new() };
        for endpoint in Endpoint::ALL {
            let name = endpoint.name();
            flags.ports[endpoint] = matches.get_one(&format!("{name}-port")).copied().flatten();
            let told = matches.get_one::<String>(&format!("{name}-advertise"));
            flags.advertised.extend(told.map(|address| (endpoint, address.clone())));
        }
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

fn port(text: &str) -> Result<Option<u16>, &'static str> {
    if text == "off" {
        Ok(None)
    } else {
        text.parse().map(Some).map_err(|_| "use a port up to 65535, or off")
    }
}
