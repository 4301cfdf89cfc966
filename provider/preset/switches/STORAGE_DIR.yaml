extensions:
  file_storage:
    directory: ${preset:text:STORAGE_DIR}
    create_directory: true

processors:
  tailbatch:
    storage: file_storage

service:
  extensions: [file_storage]
