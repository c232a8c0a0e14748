#[test]
fn each_mistake_gives_one_error_with_its_fix() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
