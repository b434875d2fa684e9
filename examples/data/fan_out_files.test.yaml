flow: examples.data.fan_out_files
tests:
  - name: joins the rows of every shop
    stubs:
      export:
        files:
          cork.csv: "shop,item,sold\ncork,tea,12\ncork,coffee,30\n"
          ghent.csv: "shop,item,sold\nghent,tea,7\n"
      convert: {run: true}
      join: {run: true}
      to_json: {run: true}
    expect:
      outputs: {rows: 3}
