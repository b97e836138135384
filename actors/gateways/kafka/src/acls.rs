//! Kafka's calls for ACLs, which Geminga does not have. Tools expect what a broker with no authorizer answers.

use crate::api::Request;
use crate::errors::Code;
use crate::messages::acls::{
    CreateAclsRequest, CreateAclsResponse, CreatedAcl, DeleteAclsRequest, DeleteAclsResponse, DeletedAcls,
    DescribeAclsRequest, DescribeAclsResponse,
};
use crate::session::Session;

const NONE: Code = Code::SecurityDisabled;

fn advice() -> Option<String> {
    Some("Geminga has rights on namespaces in place of ACLs: use `geminga role`".into())
}

pub(crate) async fn describe(_: &Session, _: Request<DescribeAclsRequest>) -> DescribeAclsResponse {
    DescribeAclsResponse { error_code: NONE, error_message: advice(), ..Default::default() }
}

pub(crate) async fn create(_: &Session, request: Request<CreateAclsRequest>) -> CreateAclsResponse {
    let refused = CreatedAcl { error_code: NONE, error_message: advice() };
    CreateAclsResponse { results: vec![refused; request.body.creations.len()], ..Default::default() }
}

pub(crate) async fn delete(_: &Session, request: Request<DeleteAclsRequest>) -> DeleteAclsResponse {
    let refused = DeletedAcls { error_code: NONE, error_message: advice(), ..Default::default() };
    DeleteAclsResponse { filter_results: vec![refused; request.body.filters.len()], ..Default::default() }
}
