use geminga_protocol::trace::{Parents, TraceContext};

const TEXT: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

#[test]
fn a_traceparent_is_read_as_the_standard_says() {
    let context: TraceContext = TEXT.parse().unwrap();
    assert_eq!((context.trace_id[0], context.span_id[7], context.sampled), (0x0a, 0xb7, true));
    assert_eq!(context.to_string(), TEXT);
    let read = |text: String| TraceContext::parse(text.as_bytes());
    assert_eq!(
        read(TEXT.replace("-01", "-02")),
        Some(TraceContext::new(context.trace_id, context.span_id, false))
    );
    assert_eq!(read(format!("01{}-more", &TEXT[2..])), Some(context));
    for wrong in [
        TEXT[..54].into(),
        TEXT.to_uppercase(),
        TEXT.replace('-', "_"),
        format!("{TEXT}-more"),
        format!("ff{}", &TEXT[2..]),
        TEXT.replace("00f067aa0ba902b7", &"0".repeat(16)),
        TEXT.replace(&TEXT[3..35], &"0".repeat(32)),
    ] {
        assert_eq!(read(wrong.clone()), None, "{wrong}");
    }
}

#[test]
fn a_batch_follows_its_first_sampled_message_and_links_a_bounded_number() {
    let context = |id: u8| TraceContext::new([id; 16], [1; 8], id.is_multiple_of(2));
    let kept = |ids: &[u8]| -> Vec<u8> {
        ids.iter().copied().map(context).collect::<Parents>().iter().map(|it| it.trace_id[0]).collect()
    };
    assert_eq!(kept(&[1, 3]), [3]);
    assert_eq!(kept(&[1, 2, 3, 4, 2]), [2, 4]);
    assert_eq!(kept(&Vec::from_iter(1..=255)).len(), Parents::MAX);
}
