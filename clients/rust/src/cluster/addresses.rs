//! The addresses at which a region can be asked something, and the order to try them in.

use std::net::Ipv6Addr;
use std::sync::Arc;

use crate::{Error, Result};

const LEARNED_MAX: usize = 16;

#[derive(Debug)]
pub(super) struct Addresses {
    /// What the application gave. They are never forgotten.
    seeds: Vec<Arc<str>>,
    /// Brokers that lookups named, newest first, so that the client outlives its seeds.
    learned: Vec<Arc<str>>,
    /// The one that answered last.
    preferred: Option<Arc<str>>,
}

impl Addresses {
    pub fn in_order(&self) -> Vec<Arc<str>> {
        let others = self
            .seeds
            .iter()
            .chain(&self.learned)
            .filter(|address| Some(*address) != self.preferred.as_ref());
        self.preferred.iter().chain(others).cloned().collect()
    }

    pub fn prefer(&mut self, address: &Arc<str>) {
        self.preferred = Some(address.clone());
    }

    pub fn learn(&mut self, brokers: &[Arc<str>]) {
        self.learned.retain(|address| !brokers.contains(address));
        self.learned.splice(..0, brokers.iter().filter(|address| !self.seeds.contains(address)).cloned());
        self.learned.truncate(LEARNED_MAX);
    }

    pub fn parse(text: &str, default_port: u16) -> Result<Self> {
        let refuse = |part: &str| {
            Error::invalid(format!(
                "{part:?} is not an address: write HOST or HOST:PORT, with commas between several"
            ))
        };
        let mut seeds = Vec::new();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let address = with_port(part, default_port).ok_or_else(|| refuse(part))?.into();
            if !seeds.contains(&address) {
                seeds.push(address);
            }
        }
        if seeds.is_empty() {
            return Err(refuse(text));
        }
        Ok(Self { seeds, learned: Vec::new(), preferred: None })
    }
}

fn with_port(address: &str, default_port: u16) -> Option<String> {
    if address.parse::<Ipv6Addr>().is_ok() {
        return Some(format!("[{address}]:{default_port}"));
    }
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok().filter(|port| *port != 0)?),
        _ => (address, default_port),
    };
    let well_formed = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)),
    };
    well_formed.then(|| format!("{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(addresses: &Addresses) -> String {
        addresses.in_order().join(" ")
    }

    #[test]
    fn an_address_with_no_port_gets_the_default() {
        let addresses = Addresses::parse(" a, b:1 ,::1,[::2],[::3]:9,a:7650,", 7650).unwrap();
        assert_eq!(order(&addresses), "a:7650 b:1 [::1]:7650 [::2]:7650 [::3]:9");
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in ["", ",", "a:", ":1", "a:0", "a:65536", "a:b", "http://a:1", "a b", "[a]:1"] {
            assert!(Addresses::parse(text, 7650).is_err(), "{text:?}");
        }
    }

    #[test]
    fn the_last_to_answer_is_tried_first_and_learned_brokers_last() {
        let mut addresses = Addresses::parse("a:1,b:1", 7650).unwrap();
        addresses.learn(&["c:1".into(), "a:1".into()]);
        addresses.learn(&["d:1".into(), "c:1".into()]);
        addresses.prefer(&"b:1".into());
        assert_eq!(order(&addresses), "b:1 a:1 d:1 c:1");
    }
}
