from ulpwatch_worker.commands.variables import inherited_variables, that_results_depend_on


def test_a_job_gets_its_tools_settings_and_no_secret():
    kept = ["PATH", "PIP_INDEX_URL", "https_proxy", "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH"]
    kept += ["TRITON_PTXAS_PATH", "TRITON_LIBCUDA_PATH", "ROCR_VISIBLE_DEVICES"]
    kept += ["HSA_OVERRIDE_GFX_VERSION", "PYTORCH_ROCM_ARCH"]
    dropped = ["ULPWATCH_ADMIN_TOKEN", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "SSH_AUTH_SOCK"]
    dropped += ["UV_PUBLISH_TOKEN", "PIP_TARGET", "PYTHONPATH", "ANYTHING_ELSE"]
    assert list(inherited_variables(dict.fromkeys(kept + dropped, "x"), "")) == kept


def test_more_can_be_passed_but_never_the_services_own():
    environ = dict.fromkeys(["HF_TOKEN", "MY_A", "OTHER", "ULPWATCH_DATABASE_URL"], "x")
    assert list(inherited_variables(environ, "HF_TOKEN, MY_*,ULP*")) == ["HF_TOKEN", "MY_A"]


def test_a_short_password_is_no_part_of_the_environment_that_is_stored():
    environ = {"DB_PASS": "hunter2", "LICENCE_KEY": "abc", "DEBUG": "1"}
    assert that_results_depend_on(environ, "DB_PASS,LICENCE_KEY,DEBUG") == {"DEBUG": "1"}
