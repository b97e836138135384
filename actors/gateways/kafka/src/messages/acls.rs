//! Access control lists.

use crate::errors::Code;
use crate::wire::message::messages;

/// The pattern type that version 0 stands for.
const LITERAL: i8 = 3;

messages! {
    /// It is also one filter of DeleteAcls.
    DescribeAclsRequest {
        resource_type_filter: i8,
        resource_name_filter: Option<String>,
        pattern_type_filter: i8 [1..] = LITERAL,
        principal_filter: Option<String>,
        host_filter: Option<String>,
        operation: i8,
        permission_type: i8,
    }
    DescribeAclsResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        resources: Vec<AclsOfResource>,
    }
    AclsOfResource { resource_type: i8, resource_name: String, pattern_type: i8 [1..] = LITERAL, acls: Vec<Acl> }
    Acl { principal: String, host: String, operation: i8, permission_type: i8 }

    CreateAclsRequest { creations: Vec<AclToCreate> }
    AclToCreate {
        resource_type: i8,
        resource_name: String,
        resource_pattern_type: i8 [1..] = LITERAL,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
    CreateAclsResponse { throttle_time_ms: i32, results: Vec<CreatedAcl> }
    CreatedAcl { error_code: Code, error_message: Option<String> }

    DeleteAclsRequest { filters: Vec<DescribeAclsRequest> }
    DeleteAclsResponse { throttle_time_ms: i32, filter_results: Vec<DeletedAcls> }
    DeletedAcls { error_code: Code, error_message: Option<String>, matching_acls: Vec<DeletedAcl> }
    DeletedAcl {
        error_code: Code,
        error_message: Option<String>,
        resource_type: i8,
        resource_name: String,
        pattern_type: i8 [1..] = LITERAL,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
}
