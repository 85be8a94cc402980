"""Tests of the `transfer` command's options. tests/reports covers the content of reports."""

from unittest.mock import Mock

from hintmix import Report, api


def test_transfer_combines_repeated_method_options(cli, monkeypatch):
    mock_transfer = Mock(return_value=Report())
    monkeypatch.setattr(api, "transfer", mock_transfer)
    assert cli("transfer", "run", "--method", "ape,mop", "--method", "auto").exit_code == 0
    assert mock_transfer.call_args.kwargs["methods"] == ["ape", "mop", "auto"]
