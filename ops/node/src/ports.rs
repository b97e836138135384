//! The table of a node's listeners, from which its flags, its ports and its advertised addresses all come.

use std::ops::{Index, IndexMut};

use geminga_security::Audience;

use crate::NodeError;

/// When a listener has TLS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tls {
    Never,
    /// Without a certificate it stays closed.
    Always,
    /// When the node has the certificates for it.
    IfAble(Audience),
}

/// Which nodes open a listener.
#[derive(Clone, Copy)]
pub(crate) enum OpenOn {
    Brokers,
    /// Brokers of a region that is part of an instance.
    LinkedBrokers,
    StorageNodes,
    All,
}

pub(crate) struct Row {
    name: &'static str,
    port: u16,
    pub tls: Tls,
    pub open_on: OpenOn,
    about: &'static str,
}

macro_rules! endpoints {
    ($($variant:ident $name:literal $port:literal, $tls:expr, $open_on:ident, $about:literal;)*) => {
        /// One of a node's listeners.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Endpoint {
            $(#[doc = $about] $variant,)*
        }

        impl Endpoint {
            /// Every one.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub(crate) fn row(self) -> Row {
                use {Audience::*, Tls::*};
                match self {
                    $(Self::$variant => Row {
                        name: $name, port: $port, tls: $tls, open_on: OpenOn::$open_on, about: $about
                    },)*
                }
            }
        }
    };
}

endpoints! {
    Native    "native"     7650, Never,         Brokers,       "For clients";
    NativeTls "native-tls" 7651, Always,        Brokers,       "For clients, with TLS";
    Pulsar    "pulsar"     6650, Never,         Brokers,       "For Pulsar's clients";
    PulsarTls "pulsar-tls" 6651, Always,        Brokers,       "For Pulsar's clients, with TLS";
    Kafka     "kafka"      9092, Never,         Brokers,       "For Kafka's clients";
    KafkaTls  "kafka-tls"  9093, Always,        Brokers,       "For Kafka's clients, with TLS";
    Flight    "flight"     8815, IfAble(Grpc),  Brokers,       "For Arrow Flight";
    Storage   "storage"    7652, IfAble(Nodes), StorageNodes,  "For the brokers of other nodes, with --etcd";
    Peer      "peer"       7653, IfAble(Nodes), LinkedBrokers, "For the brokers of other regions, under dev or with --global-etcd";
    Http      "http"       8080, Never,         All,           "For /ready, /health, /metrics, the console and the admin API";
    Https     "https"      8443, Always,        All,           "For the same, with TLS";
}

impl Endpoint {
    /// What it is called in flags, and advertised under.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// What it is for, in a few words.
    pub fn about(self) -> &'static str {
        self.row().about
    }

    /// Whether it has no TLS even on a node with a certificate.
    pub fn is_plain(self) -> bool {
        self.row().tls == Tls::Never
    }
}

/// Each listener's port. `None` turns one off, and 0 picks a free port. The default is the well-known ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports([Option<u16>; Endpoint::ALL.len()]);

impl Default for Ports {
    fn default() -> Self {
        Self(Endpoint::ALL.map(|endpoint| Some(endpoint.row().port)))
    }
}

impl Ports {
    /// Turns off all but those that are wanted.
    #[must_use]
    pub fn only(self, is_wanted: impl Fn(Endpoint) -> bool) -> Self {
        Self(Endpoint::ALL.map(|endpoint| self[endpoint].filter(|_| is_wanted(endpoint))))
    }

    /// Every fixed port, moved up.
    pub fn offset(mut self, by: u16) -> Result<Self, NodeError> {
        for port in self.0.iter_mut().flatten().filter(|port| **port != 0) {
            *port = port.checked_add(by).ok_or_else(|| {
                NodeError::new(format!("port {port} plus an offset of {by} is over 65535: lower one"))
            })?;
        }
        Ok(self)
    }
}

impl Index<Endpoint> for Ports {
    type Output = Option<u16>;

    fn index(&self, endpoint: Endpoint) -> &Option<u16> {
        &self.0[endpoint as usize]
    }
}

impl IndexMut<Endpoint> for Ports {
    fn index_mut(&mut self, endpoint: Endpoint) -> &mut Option<u16> {
        &mut self.0[endpoint as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_ports_of_twenty_regions_under_dev_all_differ() {
        let of_region =
            |index: u16| Ports::default().offset(index * crate::host::REGION_PORT_STEP as u16).unwrap().0;
        let ports: std::collections::BTreeSet<_> = (0..20).flat_map(of_region).flatten().collect();
        assert_eq!(ports.len(), 20 * Endpoint::ALL.len());
    }
}
