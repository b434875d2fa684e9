"""`io.kestra.plugin.fs.ssh.Command` and `fs.sftp.*`."""
