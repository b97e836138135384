//! Reading and changing configs.

use crate::errors::Code;
use crate::wire::message::messages;

messages! {
    DescribeConfigsRequest {
        resources: Vec<ResourceToDescribe>,
        include_synonyms: bool [1..],
        include_documentation: bool [3..],
    }
    ResourceToDescribe { resource_type: i8, resource_name: String, configuration_keys: Option<Vec<String>> }

    DescribeConfigsResponse { throttle_time_ms: i32, results: Vec<DescribedResource> }
    DescribedResource {
        error_code: Code,
        error_message: Option<String>,
        resource_type: i8,
        resource_name: String,
        configs: Vec<DescribedConfig>,
    }
    DescribedConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        is_default: bool [0..=0],
        config_source: i8 [1..] = -1,
        is_sensitive: bool,
        synonyms: Vec<Synonym> [1..],
        config_type: i8 [3..],
        documentation: Option<String> [3..],
    }
    Synonym { name: String, value: Option<String>, source: i8 }

    AlterConfigsRequest { resources: Vec<ResourceToSet>, validate_only: bool }
    ResourceToSet { resource_type: i8, resource_name: String, configs: Vec<ConfigToSet> }
    ConfigToSet { name: String, value: Option<String> }

    IncrementalAlterConfigsRequest { resources: Vec<ResourceToEdit>, validate_only: bool }
    ResourceToEdit { resource_type: i8, resource_name: String, configs: Vec<ConfigEdit> }
    ConfigEdit { name: String, config_operation: i8, value: Option<String> }

    /// It answers both.
    AlterConfigsResponse { throttle_time_ms: i32, responses: Vec<AlteredResource> }
    AlteredResource { error_code: Code, error_message: Option<String>, resource_type: i8, resource_name: String }
}
