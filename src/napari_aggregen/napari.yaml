name: napari-aggregen
display_name: Aggregen
visibility: public
categories: [Measurement, Segmentation, Simulation, Image Processing, Dataset]
contributions:
  commands:
    - id: napari-aggregen.panel
      title: All steps, from a scan to a specimen
      python_name: napari_aggregen.plugin.panel:Panel
    - id: napari-aggregen.open_scan
      title: Open scan
      python_name: napari_aggregen.plugin.open_scan.widget:OpenScanWidget
    - id: napari-aggregen.separate
      title: Find the stones of a scan or a mask
      python_name: napari_aggregen.plugin.separate.widget:SeparateWidget
    - id: napari-aggregen.correct
      title: Split, merge, delete and add stones
      python_name: napari_aggregen.plugin.correct.widget:CorrectWidget
    - id: napari-aggregen.measure
      title: Measure stones
      python_name: napari_aggregen.plugin.measure.widget:MeasureWidget
    - id: napari-aggregen.generate
      title: Edit and generate stones
      python_name: napari_aggregen.plugin.generate.widget:GenerateWidget
    - id: napari-aggregen.study
      title: Study how generated stones hold across scale
      python_name: napari_aggregen.plugin.study.widget:StudyWidget
    - id: napari-aggregen.train
      title: Train a generator
      python_name: napari_aggregen.plugin.train.widget:TrainWidget
    - id: napari-aggregen.pack
      title: Pack stones into a mesostructure
      python_name: napari_aggregen.plugin.pack.widget:PackWidget
    - id: napari-aggregen.compare
      title: Compare a synthetic specimen with a real one
      python_name: napari_aggregen.plugin.compare.widget:CompareWidget
    - id: napari-aggregen.mesh
      title: Mesh a specimen for finite elements
      python_name: napari_aggregen.plugin.mesh.widget:MeshWidget
    - id: napari-aggregen.simulate
      title: Simulate stiffness and diffusivity
      python_name: napari_aggregen.plugin.simulate.widget:SimulateWidget
    - id: napari-aggregen.texture
      title: Make generated concrete look scanned
      python_name: napari_aggregen.plugin.texture.widget:TextureWidget
    - id: napari-aggregen.parameter_study
      title: Run a parameter study
      python_name: napari_aggregen.plugin.parameter_study.widget:ParameterStudyWidget
    - id: napari-aggregen.sample
      title: Open a synthetic concrete slice
      python_name: napari_aggregen.sample_slice:layer_data
    - id: napari-aggregen.read_labels
      title: Open labels with their pixel size
      python_name: napari_aggregen.plugin.reader_writer:get_reader
    - id: napari-aggregen.read_project
      title: Open a project
      python_name: napari_aggregen.plugin.project.reader:get_reader
    - id: napari-aggregen.write_labels
      title: Save labels with their pixel size
      python_name: napari_aggregen.plugin.reader_writer:write_layer
  readers:
    - command: napari-aggregen.read_labels
      filename_patterns: ["*.aggregen.tif"]
    - command: napari-aggregen.read_project
      filename_patterns: ["*.aggregen"]
  writers:
    - command: napari-aggregen.write_labels
      display_name: labels with pixel size
      layer_types: [labels]
      filename_extensions: [.aggregen.tif]
  menus:
    napari/file/io_utilities:
      - command: napari-aggregen.open_scan
  widgets:
    - command: napari-aggregen.panel
      display_name: All steps
      tabify: true
    - command: napari-aggregen.open_scan
      display_name: Open scan
      tabify: true
    - command: napari-aggregen.separate
      display_name: Separate
      tabify: true
    - command: napari-aggregen.correct
      display_name: Correct
      tabify: true
    - command: napari-aggregen.measure
      display_name: Measure
      tabify: true
    - command: napari-aggregen.generate
      display_name: Generate
      tabify: true
    - command: napari-aggregen.study
      display_name: Scale study
      tabify: true
    - command: napari-aggregen.train
      display_name: Train
      tabify: true
    - command: napari-aggregen.pack
      display_name: Pack
      tabify: true
    - command: napari-aggregen.compare
      display_name: Compare
      tabify: true
    - command: napari-aggregen.mesh
      display_name: Mesh
      tabify: true
    - command: napari-aggregen.simulate
      display_name: Simulate
      tabify: true
    - command: napari-aggregen.texture
      display_name: Texture
      tabify: true
    - command: napari-aggregen.parameter_study
      display_name: Parameter study
      tabify: true
  sample_data:
    - command: napari-aggregen.sample
      key: concrete
      display_name: Concrete slice (synthetic)
