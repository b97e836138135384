//! Which handler answers each API. A handler takes a request and returns a response.

use std::io;

use crate::api::{self, Request};
use crate::messages::Api;
use crate::session::Session;
use crate::wire::{Malformed, Writer};
use crate::{
    acls, configs, fetch, groups, metadata, offsets, partitions, shares, sign_in, topics, transactions,
};

/// Answers any request but a Produce, which [`crate::produce::start`] takes as soon as it is read.
pub(crate) async fn answer(session: &Session, request: Request) -> io::Result<Writer> {
    let (api, version) = (request.api, request.version);
    macro_rules! call {
        ($handler:path) => {
            api::reply(api, version, &$handler(session, request.decode()?).await)
        };
        ($handler:path, or close) => {
            api::reply(api, version, &$handler(session, request.decode()?).await?)
        };
    }
    Ok(match api {
        Api::ApiVersions => api::versions(version),
        Api::SaslHandshake | Api::SaslAuthenticate => sign_in::too_late(api, version),
        Api::Metadata => call!(metadata::handle, or close),
        Api::DescribeCluster => call!(metadata::describe_cluster),

        Api::Produce => return Err(Malformed("it came out of turn").into()),
        Api::Fetch => {
            let (response, credit) = fetch::handle(session, request.decode()?).await;
            api::reply(api, version, &response).holding(credit)
        }
        Api::ListOffsets => call!(offsets::list),
        Api::OffsetForLeaderEpoch => call!(offsets::end_of_epoch),
        Api::DeleteRecords => call!(offsets::delete),

        Api::CreateTopics => call!(topics::create),
        Api::CreatePartitions => call!(topics::grow),
        Api::DeleteTopics => call!(topics::delete),
        Api::DescribeConfigs => call!(configs::describe, or close),
        Api::AlterConfigs => call!(configs::replace),
        Api::IncrementalAlterConfigs => call!(configs::edit),

        Api::DescribeLogDirs => call!(partitions::sizes, or close),
        Api::DescribeProducers => call!(partitions::producers),
        Api::ListPartitionReassignments => call!(partitions::reassignments),
        Api::AlterPartitionReassignments => call!(partitions::reassign),
        Api::ElectLeaders => call!(partitions::elect),
        Api::DescribeAcls => call!(acls::describe),
        Api::CreateAcls => call!(acls::create),
        Api::DeleteAcls => call!(acls::delete),

        Api::FindCoordinator => call!(groups::find_coordinator),
        Api::JoinGroup => call!(groups::members::join),
        Api::SyncGroup => call!(groups::members::sync),
        Api::Heartbeat => call!(groups::members::heartbeat),
        Api::LeaveGroup => call!(groups::members::leave),
        Api::OffsetCommit => call!(groups::offsets::commit),
        Api::OffsetFetch => call!(groups::offsets::fetch),
        Api::DescribeGroups => call!(groups::admin::describe),
        Api::ListGroups => call!(groups::admin::list),
        Api::DeleteGroups => call!(groups::admin::delete),
        Api::OffsetDelete => call!(groups::offsets::delete),
        Api::ConsumerGroupHeartbeat => call!(groups::consumers::heartbeat),
        Api::ConsumerGroupDescribe => call!(groups::consumers::describe),

        Api::InitProducerId => call!(transactions::producers::lease),
        Api::AddPartitionsToTxn => call!(transactions::producers::add_partitions),
        Api::AddOffsetsToTxn => call!(transactions::producers::add_offsets),
        Api::TxnOffsetCommit => call!(groups::offsets::stage),
        Api::EndTxn => call!(transactions::producers::end, or close),
        Api::DescribeTransactions => call!(transactions::admin::describe),
        Api::ListTransactions => call!(transactions::admin::list),
        Api::WriteTxnMarkers => call!(transactions::admin::abort),

        Api::ShareGroupHeartbeat => call!(shares::members::heartbeat),
        Api::ShareGroupDescribe => call!(shares::members::describe),
        Api::ShareFetch => {
            let (response, credit) = shares::fetch(session, request.decode()?).await;
            api::reply(api, version, &response).holding(credit)
        }
        Api::ShareAcknowledge => call!(shares::acknowledge),
        Api::DescribeShareGroupOffsets => call!(shares::offsets::describe),
        Api::AlterShareGroupOffsets => call!(shares::offsets::alter),
        Api::DeleteShareGroupOffsets => call!(shares::offsets::delete),
    })
}
