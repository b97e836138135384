//! One member of a group: what it joined with, and what it waits for.

use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::Timestamp;
use geminga_runtime::Reply;

use super::{Join, Joined, MemberInfo};
use crate::member::{MEMBER_BYTES, Presence};
use crate::{Answer, GroupError};

const PROTOCOL_BYTES: usize = 64;

pub(super) struct Member {
    /// Its latest request, with the id that it was given.
    pub join: Join,
    pub share: Bytes,
    pub presence: Presence,
    pub joining: Option<Reply<Answer<Joined>>>,
    pub syncing: Option<Reply<Answer<Bytes>>>,
}

impl Join {
    pub(super) fn bytes(&self) -> usize {
        let names = [&self.client_id, &self.host, &self.protocol_type].into_iter().chain(&self.who.instance);
        let protocols =
            self.protocols.iter().map(|(name, metadata)| PROTOCOL_BYTES + name.len() + metadata.len());
        MEMBER_BYTES + names.map(String::len).chain(protocols).sum::<usize>()
    }

    pub(super) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }
}

impl Member {
    pub fn new(join: Join, now: Timestamp) -> Self {
        Self { join, share: Bytes::new(), presence: Presence::heard(now), joining: None, syncing: None }
    }

    /// When its session ends. One that waits for an answer cannot send heartbeats, and need not.
    pub fn expires(&self) -> Option<Timestamp> {
        (self.joining.is_none() && self.syncing.is_none())
            .then(|| self.presence.renewed + self.join.session_timeout)
    }

    /// For how long it has given no sign of life.
    pub fn silence(&self, now: Timestamp) -> Duration {
        self.presence.silence(self.expires().is_none(), now)
    }

    pub fn answer_join(&mut self, answer: Answer<Joined>, now: Timestamp) {
        if let Some(reply) = self.joining.take() {
            self.presence.renewed = now;
            drop(reply.send(answer));
        }
    }

    pub fn answer_sync(&mut self, answer: Answer<Bytes>, now: Timestamp) {
        if let Some(reply) = self.syncing.take() {
            self.presence.renewed = now;
            drop(reply.send(answer));
        }
    }

    /// Fails whatever it waits for.
    pub fn refuse(&mut self, error: GroupError, now: Timestamp) {
        self.answer_join(Err(error.clone()), now);
        self.answer_sync(Err(error), now);
    }

    pub fn describe(&self, protocol: &str) -> MemberInfo {
        MemberInfo {
            who: self.join.who.clone(),
            client_id: self.join.client_id.clone(),
            host: self.join.host.clone(),
            metadata: self.join.metadata(protocol).cloned().unwrap_or_default(),
            share: self.share.clone(),
        }
    }
}
