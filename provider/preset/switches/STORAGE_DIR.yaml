extensions:
  file_storage:
    directory: ${preset:text:STORAGE_DIR}
    create_directory: true

processors:
  tailbatch:
    storage: file_storage
    max_disk_mib: ${preset:count:STORAGE_MIB:-4096}

service:
  extensions: [file_storage]
